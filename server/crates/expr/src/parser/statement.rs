//! Parses statements. What stands before `=` is read as an expression, then checked as a target.

use arrayd_tensor::Result;

use super::{Parser, fitted};
use crate::lexer::Token;
use crate::syntax::{Action, Block, Expr, Form, Import, Operator, Statement, Suffix, Target};

const UPDATES: &[&str] = &["+=", "-=", "*=", "/=", "//=", "%=", "@=", "**=", "&=", "|=", "^=", "<<=", ">>="];

impl<'a> Parser<'a> {
    /// Reads statements up to the end of their block, or of the text.
    pub(super) fn statements(&mut self) -> Result<Block<'a>> {
        let mut block = Vec::new();
        while !matches!(self.token, Token::Dedent | Token::End) {
            let position = self.position;
            let action = match self.symbol() {
                "if" => self.branches()?,
                "while" => self.while_loop()?,
                "for" => self.for_loop()?,
                "with" => self.with()?,
                "def" => self.def()?,
                "@" => return Err(invalid!(position, "decorators are not supported")),
                _ => {
                    self.line(&mut block)?;
                    continue;
                }
            };
            block.push(Statement { action, position });
        }
        Ok(fitted(block))
    }

    /// Reads a colon, and the statements that are indented under it or follow on its line.
    pub(super) fn block(&mut self) -> Result<Block<'a>> {
        self.expect(":")?;
        if self.token != Token::Newline {
            let mut block = Vec::new();
            return self.line(&mut block).map(|()| fitted(block));
        }
        self.advance()?;
        if self.token != Token::Indent {
            return Err(self.expected("an indented block"));
        }
        self.advance()?;
        let block = self.nested(Self::statements)?;
        self.advance().map(|_| block)
    }

    /// Adds the simple statements of one line to `block`.
    fn line(&mut self, block: &mut Block<'a>) -> Result<()> {
        loop {
            let position = self.position;
            block.push(Statement { action: self.simple()?, position });
            let is_separated = self.eat(";")?;
            match self.token {
                Token::Newline | Token::End => return self.advance().map(drop),
                _ if is_separated => {}
                _ => return Err(self.expected("an operator or the end of the statement")),
            }
        }
    }

    fn simple(&mut self) -> Result<Action<'a>> {
        let rule: fn(&mut Self) -> Result<Action<'a>> = match self.symbol() {
            "pass" => |_| Ok(Action::Pass),
            "break" => |_| Ok(Action::Break),
            "continue" => |_| Ok(Action::Continue),
            "return" => |this| {
                Ok(Action::Return((!this.at_end_of_items()).then(|| this.commas(Self::item)).transpose()?))
            },
            "raise" => |this| this.expression().map(Action::Raise),
            "assert" => |this| {
                let condition = this.expression()?;
                let message = this.eat(",")?.then(|| this.expression()).transpose()?;
                Ok(Action::Assert(condition, message.map(Box::new)))
            },
            "del" => |this| this.separated(",", |this| target(this.formula()?)).map(Action::Delete),
            "global" => |this| this.separated(",", Self::name).map(Action::Global),
            "nonlocal" => |this| this.separated(",", Self::name).map(Action::Nonlocal),
            "import" => |this| this.separated(",", Self::imported_module).map(Action::Import),
            "from" => Self::imported_names,
            _ => return self.assignment(),
        };
        self.advance()?;
        rule(self)
    }

    /// An assignment of any kind, or else an expression.
    fn assignment(&mut self) -> Result<Action<'a>> {
        let mut value = self.commas(Self::item)?;
        let operator = Operator { symbol: self.symbol(), position: self.position };
        if UPDATES.contains(&operator.symbol) {
            let target = place(value)?.into();
            self.advance()?;
            return Ok(Action::Update { target, operator, value: self.commas(Self::item)? });
        }
        if self.annotation(":")? && self.symbol() != "=" {
            return place(value).map(|_| Action::Pass);
        }
        let mut targets = Vec::new();
        while self.eat("=")? {
            targets.push(target(value)?);
            value = self.commas(Self::item)?;
        }
        Ok(if targets.is_empty() {
            Action::Expression(value)
        } else {
            Action::Assignment { targets: fitted(targets), value }
        })
    }

    /// Skips a type annotation, which follows `symbol`, and says whether there was one.
    pub(super) fn annotation(&mut self, symbol: &str) -> Result<bool> {
        Ok(self.eat(symbol)? && self.expression().map(|_| true)?)
    }

    fn branches(&mut self) -> Result<Action<'a>> {
        self.advance()?;
        let branches = self.separated("elif", |this| Ok((this.expression()?, this.block()?)))?;
        Ok(Action::If { branches, otherwise: self.otherwise()? })
    }

    fn otherwise(&mut self) -> Result<Block<'a>> {
        if self.eat("else")? { self.block() } else { Ok(Vec::new()) }
    }

    fn while_loop(&mut self) -> Result<Action<'a>> {
        self.advance()?;
        Ok(Action::While { condition: self.expression()?, body: self.block()?, otherwise: self.otherwise()? })
    }

    fn for_loop(&mut self) -> Result<Action<'a>> {
        self.advance()?;
        let (target, items) = (self.loop_target()?, self.commas(Self::item)?);
        Ok(Action::For { target, items, body: self.block()?, otherwise: self.otherwise()? })
    }

    /// Reads what stands between `for` and `in`, and the `in`.
    pub(super) fn loop_target(&mut self) -> Result<Box<Target<'a>>> {
        let names = self.nested(|this| this.commas(|this| this.starred(Self::formula)))?;
        self.expect("in")?;
        target(names).map(Box::new)
    }

    fn with(&mut self) -> Result<Action<'a>> {
        self.advance()?;
        Ok(Action::With { context: self.expression()?, body: self.block()? })
    }

    fn imported_module(&mut self) -> Result<Import<'a>> {
        let (position, path) = (self.position, self.separated(".", Self::name)?);
        Ok(Import { path, name: self.eat("as")?.then(|| self.name()).transpose()?, position })
    }

    fn imported_names(&mut self) -> Result<Action<'a>> {
        let (position, module) = (self.position, self.separated(".", Self::name)?);
        if module.len() > 8 {
            return Err(invalid!(position, "there is no module with so long a name"));
        }
        self.expect("import")?;
        if self.eat("*")? {
            return Ok(Action::Import(vec![Import { path: module, name: Some("*"), position }]));
        }
        let (is_bracketed, mut imports) = (self.eat("(")?, Vec::new());
        while imports.is_empty() || (self.eat(",")? && self.symbol() != ")") {
            let (position, member) = (self.position, self.name()?);
            let name = Some(if self.eat("as")? { self.name()? } else { member });
            imports.push(Import { path: [&module[..], &[member]].concat(), name, position });
        }
        if is_bracketed {
            self.close(")")?;
        }
        Ok(Action::Import(imports))
    }
}

fn target(expr: Expr) -> Result<Target> {
    let (Form::Tuple(items) | Form::List(items)) = expr.form else { return place(expr) };
    let (mut targets, mut star) = (Vec::with_capacity(items.len()), None);
    for item in items {
        match item.form {
            Form::Starred(rest) if star.is_none() => {
                star = Some(targets.len());
                targets.push(place(*rest)?);
            }
            _ => targets.push(target(item)?),
        }
    }
    Ok(Target::Unpack(targets, star, expr.position))
}

/// A target that does not unpack.
fn place(Expr { form, position }: Expr) -> Result<Target> {
    let refusal = || invalid!(position, "only a name, an item or an attribute can be assigned to here");
    let (base, mut suffixes) = match form {
        Form::Name(name) => return Ok(Target::Name(name, position)),
        Form::Chain(base, suffixes) => (base, suffixes),
        _ => return Err(refusal()),
    };
    let last = suffixes.pop();
    let owner =
        if suffixes.is_empty() { *base } else { Expr { form: Form::Chain(base, suffixes), position } };
    match last {
        Some(Suffix::Subscript(key, _)) => Ok(Target::Item(owner, key, position)),
        Some(Suffix::Attribute(name, _)) => Ok(Target::Attribute(owner, name, position)),
        Some(Suffix::Call(..)) | None => Err(refusal()),
    }
}
