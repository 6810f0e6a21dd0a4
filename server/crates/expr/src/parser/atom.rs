//! Parses what operators apply to: literals, names and brackets, with their attributes, calls and subscripts.

use std::collections::HashSet;

use arrayd_tensor::Result;

use super::{Parser, fitted};
use crate::lexer::{Piece, Token};
use crate::syntax::{Arguments, Clause, Comprehension, Expr, Form, Literal, Suffix};

impl<'a> Parser<'a> {
    /// An atom and its attributes, calls and subscripts.
    pub(super) fn chain(&mut self) -> Result<Expr<'a>> {
        let position = self.position;
        let base = match self.symbol() {
            "(" => self.parenthesised(),
            "[" => self.list(),
            "{" => self.dict(),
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
            Token::Str(_) | Token::Format(_) => return self.strings(),
            _ => return Err(self.expected("a value")),
        };
        self.advance()?;
        Ok(Expr { form, position })
    }

    /// Strings that follow one another, as one.
    fn strings(&mut self) -> Result<Expr<'a>> {
        let position = self.position;
        let literal = |text| Expr { form: Form::Literal(Literal::Str(text)), position };
        let (mut parts, mut text) = (Vec::new(), String::new());
        while let Token::Str(_) | Token::Format(_) = self.token {
            let pieces = match self.advance()? {
                Token::Str(piece) => vec![Piece::Text(piece)],
                Token::Format(pieces) => pieces,
                _ => Vec::new(),
            };
            for piece in pieces {
                match piece {
                    Piece::Text(piece) => text.push_str(&piece),
                    Piece::Field { expression, format, position } => {
                        let field = Self::at(expression, position, self.depth, self.lexer.cancel())?;
                        parts.extend([
                            (literal(std::mem::take(&mut text)), ""),
                            (field.lone_expression()?, format),
                        ]);
                    }
                }
            }
        }
        if parts.is_empty() {
            return Ok(literal(text));
        }
        parts.push((literal(text), ""));
        Ok(Expr { form: Form::Format(fitted(parts)), position })
    }

    fn parenthesised(&mut self) -> Result<Expr<'a>> {
        let position = self.operator()?.position;
        let expr = match self.symbol() {
            ")" => Expr { form: Form::Tuple(Vec::new()), position },
            _ => self.commas(Self::item).and_then(|expr| self.comprehension(None, expr))?,
        };
        self.close(")")?;
        Ok(expr)
    }

    fn list(&mut self) -> Result<Expr<'a>> {
        let position = self.operator()?.position;
        let mut items = Vec::new();
        while self.symbol() != "]" {
            let item = self.item()?;
            if items.is_empty() && self.symbol() == "for" {
                let comprehension = self.comprehension(None, item)?;
                return self.expect("]").map(|()| comprehension);
            }
            items.push(item);
            if !self.eat(",")? {
                break;
            }
        }
        self.close("]")?;
        Ok(Expr { form: Form::List(fitted(items)), position })
    }

    fn dict(&mut self) -> Result<Expr<'a>> {
        let position = self.operator()?.position;
        let mut entries = Vec::new();
        while self.symbol() != "}" {
            let key = if self.eat("**")? { None } else { Some(self.expression()?) };
            if key.is_some() && !self.eat(":")? {
                return Err(invalid!(position, "sets are not supported; use a list, a tuple or a dict"));
            }
            let value = self.expression()?;
            if entries.is_empty() && key.is_some() && self.symbol() == "for" {
                let comprehension = self.comprehension(key, value)?;
                return self.expect("}").map(|()| comprehension);
            }
            entries.push((key, value));
            if !self.eat(",")? {
                break;
            }
        }
        self.close("}")?;
        Ok(Expr { form: Form::Dict(fitted(entries)), position })
    }

    /// The comprehension of `value` if a `for` follows, and otherwise `value` itself.
    fn comprehension(&mut self, key: Option<Expr<'a>>, value: Expr<'a>) -> Result<Expr<'a>> {
        let mut clauses = Vec::new();
        loop {
            if self.eat("for")? {
                clauses.push(Clause::For(self.loop_target()?, self.nested(Self::disjunction)?));
            } else if clauses.is_empty() {
                return Ok(value);
            } else if self.eat("if")? {
                clauses.push(Clause::If(self.nested(Self::disjunction)?));
            } else {
                let position = value.position;
                return Ok(Expr {
                    form: Form::Comprehension(Comprehension { key, value, clauses }.into()),
                    position,
                });
            }
        }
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
            let is_spread = self.eat("**")?;
            let expr = self.item()?;
            if is_spread {
                arguments.keywords.push((None, expr));
            } else if let (Form::Name(keyword), "=") = (&expr.form, self.symbol()) {
                if !keywords.insert(*keyword) {
                    return Err(invalid!(expr.position, "the argument {keyword:?} is given twice"));
                }
                self.advance()?;
                arguments.keywords.push((Some(keyword), self.expression()?));
            } else if arguments.keywords.is_empty() {
                arguments.positional.push(self.comprehension(None, expr)?);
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
        let key = self.keys()?;
        self.close("]")?;
        Ok(Suffix::Subscript(key, position))
    }

    /// An expression, or a slice.
    pub(super) fn key(&mut self) -> Result<Expr<'a>> {
        let position = self.position;
        let start = if self.symbol() == ":" { self.omitted() } else { self.item()? };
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
