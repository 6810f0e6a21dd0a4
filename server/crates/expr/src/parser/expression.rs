//! Parses expressions. Operators wait on a stack of their own, so only brackets recurse.

use arrayd_tensor::{Position, Result};

use super::{Parser, fitted};
use crate::lexer::Token;
use crate::syntax::{Expr, Form, Operator, Term};

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Or,
    Xor,
    And,
    Shift,
    Sum,
    Product,
    Unary,
    Power,
}

impl Precedence {
    fn of_binary(symbol: &str) -> Option<Self> {
        Some(match symbol {
            "|" => Self::Or,
            "^" => Self::Xor,
            "&" => Self::And,
            "<<" | ">>" => Self::Shift,
            "+" | "-" => Self::Sum,
            "*" | "/" | "//" | "%" | "@" => Self::Product,
            "**" => Self::Power,
            _ => return None,
        })
    }
}

/// The state of the shunting-yard algorithm, which reorders operands and operators from infix to postfix.
#[derive(Default)]
struct ShuntingYard<'a> {
    terms: Vec<Term<'a>>,
    waiting: Vec<(Operator, Precedence)>,
}

impl<'a> ShuntingYard<'a> {
    fn binary(&mut self, operator: Operator, precedence: Precedence) {
        // `**` groups to the right, and nothing binds tighter, so it pops no operator from the stack.
        while precedence != Precedence::Power
            && let Some((earlier, its_precedence)) = self.waiting.pop_if(|waiting| waiting.1 >= precedence)
        {
            self.release(earlier, its_precedence);
        }
        self.waiting.push((operator, precedence));
    }

    fn release(&mut self, operator: Operator, precedence: Precedence) {
        if precedence != Precedence::Unary {
            self.terms.push(Term::Binary(operator));
        } else if operator.symbol == "-"
            && let Some(Term::Operand(Expr { form: Form::Literal(literal), position })) =
                self.terms.last_mut()
            && let Some(negated) = literal.negated()
        {
            // Folded, so that a negative number is a literal.
            (*literal, *position) = (negated, operator.position);
        } else {
            self.terms.push(Term::Unary(operator));
        }
    }

    fn finish(mut self, position: Position) -> Expr<'a> {
        while let Some((operator, precedence)) = self.waiting.pop() {
            self.release(operator, precedence);
        }
        match self.terms.pop_if(|last| matches!(last, Term::Operand(_))) {
            Some(Term::Operand(sole)) => sole,
            _ => Expr { form: Form::Formula(fitted(self.terms)), position },
        }
    }
}

impl<'a> Parser<'a> {
    /// Parses `item`s that are separated by commas, as a tuple. A single one without a comma is itself.
    pub(super) fn commas(&mut self, item: fn(&mut Self) -> Result<Expr<'a>>) -> Result<Expr<'a>> {
        self.commas_until(item, Self::at_end_of_items)
    }

    /// The same for the keys of a subscript, which may start with a colon.
    pub(super) fn keys(&mut self) -> Result<Expr<'a>> {
        self.commas_until(Self::key, |this| this.at_end_of_items() && this.symbol() != ":")
    }

    fn commas_until(
        &mut self,
        item: fn(&mut Self) -> Result<Expr<'a>>,
        is_end: fn(&Self) -> bool,
    ) -> Result<Expr<'a>> {
        let position = self.position;
        let first = item(self)?;
        if self.symbol() != "," {
            return Ok(first);
        }
        let mut items = vec![first];
        while self.eat(",")? && !is_end(self) {
            items.push(item(self)?);
        }
        Ok(Expr { form: Form::Tuple(fitted(items)), position })
    }

    pub(super) fn at_end_of_items(&self) -> bool {
        matches!(self.token, Token::Newline | Token::End | Token::Symbol(")" | "]" | "=" | ";" | ":" | "in"))
    }

    pub(super) fn expression(&mut self) -> Result<Expr<'a>> {
        self.nested(|this| if this.symbol() == "lambda" { this.lambda() } else { this.conditional() })
    }

    /// An expression, or `*items`.
    pub(super) fn item(&mut self) -> Result<Expr<'a>> {
        self.starred(Self::expression)
    }

    pub(super) fn starred(&mut self, rule: fn(&mut Self) -> Result<Expr<'a>>) -> Result<Expr<'a>> {
        let position = self.position;
        if self.eat("*")? {
            Ok(Expr { form: Form::Starred(rule(self)?.into()), position })
        } else {
            rule(self)
        }
    }

    fn conditional(&mut self) -> Result<Expr<'a>> {
        let position = self.position;
        let (mut branches, mut value) = (Vec::new(), self.disjunction()?);
        while self.eat("if")? {
            branches.push((self.disjunction()?, value));
            self.expect("else")?;
            value = if self.symbol() == "lambda" { self.expression()? } else { self.disjunction()? };
        }
        Ok(if branches.is_empty() {
            value
        } else {
            Expr { form: Form::Conditional(branches, value.into()), position }
        })
    }

    pub(super) fn disjunction(&mut self) -> Result<Expr<'a>> {
        self.joined("or", Form::Or, |this| this.joined("and", Form::And, Self::comparison))
    }

    fn joined(
        &mut self,
        keyword: &str,
        form: fn(Vec<Expr<'a>>) -> Form<'a>,
        operand: fn(&mut Self) -> Result<Expr<'a>>,
    ) -> Result<Expr<'a>> {
        let position = self.position;
        let first = operand(self)?;
        if !self.eat(keyword)? {
            return Ok(first);
        }
        let mut operands = self.separated(keyword, operand)?;
        operands.insert(0, first);
        Ok(Expr { form: form(operands), position })
    }

    /// A formula or a chain of comparisons, with any `not`s before it.
    fn comparison(&mut self) -> Result<Expr<'a>> {
        let (start, mut negations) = (self.position, 0);
        while self.eat("not")? {
            negations += 1;
        }
        let position = self.position;
        let (mut expr, mut rest) = (self.formula()?, Vec::new());
        while let "<" | "<=" | ">" | ">=" | "==" | "!=" | "in" | "not" | "is" = self.symbol() {
            let mut operator = self.operator()?;
            if operator.symbol == "not" {
                operator.symbol = self.expect("in").map(|()| "not in")?;
            } else if operator.symbol == "is" && self.eat("not")? {
                operator.symbol = "is not";
            }
            rest.push((operator, self.formula()?));
        }
        if !rest.is_empty() {
            expr = Expr { form: Form::Comparison(expr.into(), fitted(rest)), position };
        }
        Ok(if negations == 0 {
            expr
        } else {
            Expr { form: Form::Not(negations, expr.into()), position: start }
        })
    }

    /// Arithmetic and bitwise operators, and their operands.
    pub(super) fn formula(&mut self) -> Result<Expr<'a>> {
        let position = self.position;
        let mut yard = ShuntingYard::default();
        loop {
            while let "+" | "-" | "~" = self.symbol() {
                yard.waiting.push((self.operator()?, Precedence::Unary));
            }
            yard.terms.push(Term::Operand(self.chain()?));
            let Some(precedence) = Precedence::of_binary(self.symbol()) else {
                return Ok(yard.finish(position));
            };
            yard.binary(self.operator()?, precedence);
        }
    }

    pub(super) fn operator(&mut self) -> Result<Operator> {
        let operator = Operator { symbol: self.symbol(), position: self.position };
        self.advance().map(|_| operator)
    }
}
