//! Parses `def` and `lambda`.

use std::collections::HashSet;

use arrayd_tensor::Result;

use super::Parser;
use crate::syntax::{Action, Definition, Expr, Form, Parameter, Passing, Statement};

impl<'a> Parser<'a> {
    pub(super) fn def(&mut self) -> Result<Action<'a>> {
        self.advance()?;
        let name = self.name()?;
        self.expect("(")?;
        let parameters = self.parameters(")")?;
        self.close(")")?;
        self.annotation("->")?;
        Ok(Action::Def { name, definition: Definition { parameters, body: self.block()? }.into() })
    }

    pub(super) fn lambda(&mut self) -> Result<Expr<'a>> {
        let position = self.operator()?.position;
        let parameters = self.parameters(":")?;
        self.expect(":")?;
        let body = vec![Statement { action: Action::Return(Some(self.expression()?)), position }];
        Ok(Expr { form: Form::Lambda(Definition { parameters, body }.into()), position })
    }

    /// Reads parameters up to the symbol `end`.
    fn parameters(&mut self, end: &str) -> Result<Vec<Parameter<'a>>> {
        let (mut parameters, mut names) = (Vec::<Parameter<'a>>::new(), HashSet::new());
        // How the next parameter without a star is passed.
        let mut plain = Passing::PositionOrKeyword;
        while self.symbol() != end {
            let position = self.position;
            let passing = match self.symbol() {
                "/" => Passing::PositionOnly,
                "*" => Passing::OtherPositions,
                "**" => Passing::OtherKeywords,
                _ => plain,
            };
            let is_slash_again = passing == Passing::PositionOnly
                && parameters.first().is_none_or(|first| first.passing == passing);
            if passing.max(Passing::PositionOrKeyword) < plain
                || plain == Passing::OtherKeywords
                || is_slash_again
            {
                return Err(invalid!(position, "this parameter is out of order"));
            }
            if passing != plain {
                self.advance()?;
            }
            plain =
                if passing == Passing::OtherPositions { Passing::KeywordOnly } else { plain.max(passing) };
            if passing == Passing::PositionOnly {
                parameters.iter_mut().for_each(|earlier| earlier.passing = passing);
            } else if passing != Passing::OtherPositions || self.symbol() != "," {
                let name = self.name()?;
                if !names.insert(name) {
                    return Err(invalid!(position, "there are two parameters called {name:?}"));
                }
                if end == ")" {
                    self.annotation(":")?;
                }
                let is_plain = matches!(passing, Passing::PositionOrKeyword | Passing::KeywordOnly);
                let default = (is_plain && self.eat("=")?).then(|| self.expression()).transpose()?;
                parameters.push(Parameter { name, passing, default });
            }
            if !self.eat(",")? {
                break;
            }
        }
        Ok(parameters)
    }
}
