//! Parses one statement. What stands before `=` is read as an expression, then checked as a target.

use arrayd_tensor::Result;

use super::Parser;
use crate::syntax::{Expr, Form, Operator, Place, Statement, Suffix, Target};

const UPDATES: &[&str] = &["+=", "-=", "*=", "/=", "//=", "%=", "@=", "**=", "&=", "|=", "^=", "<<=", ">>="];

impl<'a> Parser<'a> {
    pub(super) fn statement(&mut self) -> Result<Statement<'a>> {
        let mut value = self.commas(Self::expression)?;
        let operator = Operator { symbol: self.symbol(), position: self.position };
        if UPDATES.contains(&operator.symbol) {
            let place = place(value)?;
            self.advance()?;
            return Ok(Statement::Update { place, operator, value: self.commas(Self::expression)? });
        }
        let mut targets = Vec::new();
        while self.eat("=")? {
            targets.push(target(value)?);
            value = self.commas(Self::expression)?;
        }
        Ok(if targets.is_empty() {
            Statement::Expression(value)
        } else {
            Statement::Assignment { targets, value }
        })
    }
}

fn target(expr: Expr) -> Result<Target> {
    let (Form::Tuple(items) | Form::List(items)) = expr.form else { return place(expr).map(Target::Place) };
    let mut targets = Vec::with_capacity(items.len());
    for item in items {
        targets.push(target(item)?);
    }
    Ok(Target::Unpack(targets, expr.position))
}

fn place(Expr { form, position }: Expr) -> Result<Place> {
    let hint = match form {
        Form::Name(name) => return Ok(Place { name, key: None, position }),
        Form::Chain(base, mut suffixes) => match (base.form, suffixes.pop(), suffixes.last()) {
            (Form::Name(name), Some(Suffix::Subscript(key, _)), None) => {
                return Ok(Place { name, key: Some(key), position });
            }
            (_, Some(Suffix::Subscript(..)), Some(Suffix::Subscript(..))) => {
                "; x[i][j] = v would change a copy, so write x[i, j] = v"
            }
            (_, Some(Suffix::Subscript(..)), _) => "; a view is a copy here, so give it a name first",
            (_, Some(Suffix::Attribute("shape", _)), _) => "; write x = x.reshape(shape)",
            _ => "",
        },
        _ => "",
    };
    Err(invalid!(position, "only a name or name[key] can be assigned to here{hint}"))
}
