//! Parses expressions. Operators wait on a stack of their own, so only brackets recurse.

use std::collections::HashSet;

use arrayd_tensor::{Position, Result};

use super::Parser;
use crate::lexer::Token;
use crate::syntax::{Arguments, Expr, Form, Literal, Operator, Suffix, Term};

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Comparison,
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
            "<" | "<=" | ">" | ">=" | "==" | "!=" => Self::Comparison,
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
    fn binary(&mut self, operator: Operator, precedence: Precedence) -> Result<()> {
        // `**` groups to the right, and nothing binds tighter, so it pops no operator from the stack.
        while precedence != Precedence::Power
            && let Some((earlier, its_precedence)) = self.waiting.pop_if(|waiting| waiting.1 >= precedence)
        {
            if its_precedence == Precedence::Comparison {
                return Err(invalid!(
                    operator.position,
                    "comparisons cannot be chained; write (a < b) & (b < c), brackets included"
                ));
            }
            self.release(earlier, its_precedence);
        }
        self.waiting.push((operator, precedence));
        Ok(())
    }

    fn release(&mut self, operator: Operator, precedence: Precedence) {
        if precedence != Precedence::Unary {
            self.terms.push(Term::Binary(operator));
        } else if operator.symbol == "-"
            && let Some(Term::Operand(Expr { form: Form::Literal(literal), position })) =
                self.terms.last_mut()
            && let Some(negated) = literal.negated()
        {
            // Folded, so that a list of negative numbers costs no steps.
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
        let position = self.position;
        let first = item(self)?;
        if self.symbol() != "," {
            return Ok(first);
        }
        let mut items = vec![first];
        while self.eat(",")? && !self.at_end_of_items() {
            items.push(item(self)?);
        }
        Ok(Expr { form: Form::Tuple(fitted(items)), position })
    }

    fn at_end_of_items(&self) -> bool {
        matches!(self.token, Token::Newline | Token::End | Token::Symbol(")" | "]" | "=" | ";"))
    }

    pub(super) fn expression(&mut self) -> Result<Expr<'a>> {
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
            yard.binary(self.operator()?, precedence)?;
        }
    }

    fn operator(&mut self) -> Result<Operator> {
        let operator = Operator { symbol: self.symbol(), position: self.position };
        self.advance().map(|_| operator)
    }

    /// An atom and its attributes, calls and subscripts.
    fn chain(&mut self) -> Result<Expr<'a>> {
        let position = self.position;
        let base = match self.symbol() {
            "(" => self.parenthesised(),
            "[" => self.list(),
            _ => self.leaf(),
        }?;
        let mut suffixes = Vec::new();
        loop {
            suffixes.push(match self.symbol() {
                "." => self.attribute(),
                "(" => self.call(),
                "[" => self.subscript(),
                _ if suffixes.is_empty() => return Ok(base),
                _ => return Ok(Expr { form: Form::Chain(Box::new(base), fitted(suffixes)), position }),
            }?);
        }
    }

    fn leaf(&mut self) -> Result<Expr<'a>> {
        let position = self.position;
        let form = match self.token {
            Token::Name(name) => Form::Name(name),
            Token::Integer(magnitude) => Form::Literal(Literal::Integer(magnitude)),
            Token::Number(number) => Form::Literal(Literal::Number(number)),
            Token::None => Form::Literal(Literal::None),
            Token::Symbol("...") => Form::Literal(Literal::Ellipsis),
            Token::Str(_) => return self.strings(),
            Token::Symbol(star @ ("*" | "**")) => {
                return Err(invalid!(
                    position,
                    "expected a value, found `{star}`; there is no unpacking with it, but tuples join with +"
                ));
            }
            _ => return Err(self.expected("a value")),
        };
        self.advance()?;
        Ok(Expr { form, position })
    }

    /// Strings that follow one another, as one.
    fn strings(&mut self) -> Result<Expr<'a>> {
        let position = self.position;
        let mut text = String::new();
        while let Token::Str(piece) = &self.token {
            text.push_str(piece);
            self.advance()?;
        }
        Ok(Expr { form: Form::Literal(Literal::Str(text)), position })
    }

    fn parenthesised(&mut self) -> Result<Expr<'a>> {
        let position = self.operator()?.position;
        let expr = match self.symbol() {
            ")" => Expr { form: Form::Tuple(Vec::new()), position },
            _ => self.commas(Self::expression)?,
        };
        self.close(")")?;
        Ok(expr)
    }

    fn list(&mut self) -> Result<Expr<'a>> {
        let position = self.operator()?.position;
        let mut items = Vec::new();
        while self.symbol() != "]" {
            items.push(self.expression()?);
            if !self.eat(",")? {
                break;
            }
        }
        self.close("]")?;
        Ok(Expr { form: Form::List(fitted(items)), position })
    }

    fn attribute(&mut self) -> Result<Suffix<'a>> {
        self.advance()?;
        let Token::Name(name) = self.token else { return Err(self.expected("a name after `.`")) };
        let position = self.position;
        self.advance()?;
        Ok(Suffix::Attribute(name, position))
    }

    fn call(&mut self) -> Result<Suffix<'a>> {
        let position = self.operator()?.position;
        let mut arguments = Arguments::default();
        let mut keywords = HashSet::new();
        while self.symbol() != ")" {
            let expr = self.expression()?;
            if let (Form::Name(keyword), "=") = (&expr.form, self.symbol()) {
                if !keywords.insert(*keyword) {
                    return Err(invalid!(expr.position, "the argument {keyword:?} is given twice"));
                }
                self.advance()?;
                arguments.keywords.push((keyword, self.expression()?));
            } else if keywords.is_empty() {
                arguments.positional.push(expr);
            } else {
                return Err(invalid!(
                    expr.position,
                    "a positional argument cannot follow a keyword argument"
                ));
            }
            if !self.eat(",")? {
                break;
            }
        }
        self.close(")")?;
        arguments.positional.shrink_to_fit();
        Ok(Suffix::Call(arguments, position))
    }

    fn subscript(&mut self) -> Result<Suffix<'a>> {
        let position = self.operator()?.position;
        let key = self.commas(Self::key)?;
        self.close("]")?;
        Ok(Suffix::Subscript(key, position))
    }

    /// An expression, or a slice.
    pub(super) fn key(&mut self) -> Result<Expr<'a>> {
        let position = self.position;
        let start = if self.symbol() == ":" { self.omitted() } else { self.expression()? };
        if self.symbol() != ":" {
            return Ok(start);
        }
        Ok(Expr { form: Form::Slice(Box::new([start, self.bound()?, self.bound()?])), position })
    }

    /// A colon and the expression after it, either of which may be left out.
    fn bound(&mut self) -> Result<Expr<'a>> {
        if !self.eat(":")? || matches!(self.symbol(), ":" | ",") || self.at_end_of_items() {
            return Ok(self.omitted());
        }
        self.expression()
    }

    fn omitted(&self) -> Expr<'a> {
        Expr { form: Form::Literal(Literal::None), position: self.position }
    }
}

/// Shrinks `items` to fit. In a long program with many short lists, spare capacity would be most of the tree.
fn fitted<T>(mut items: Vec<T>) -> Vec<T> {
    items.shrink_to_fit();
    items
}
