//! Compiles statements.

use arrayd_expr::syntax::{Action, Block, Expr, Form, Import, Operator, Statement, Target};
use arrayd_request::Arg;
use arrayd_tensor::{Position, Result};

use super::expression::binary;
use super::scopes::{Loop, imported_name};
use super::{Compiler, MAX_LABEL, index, invalid};
use crate::code::Instruction::{self, *};

const STATEMENTS_PER_CHECK: usize = 1024;

impl<'a> Compiler<'a> {
    pub(super) fn block(&mut self, block: &Block<'a>) -> Result<()> {
        for (number, statement) in block.iter().enumerate() {
            if (number + 1).is_multiple_of(STATEMENTS_PER_CHECK) {
                self.cancel.check()?;
            }
            self.statement(statement)?;
        }
        Ok(())
    }

    /// Compiles a statement, and pushes its value. That of an assignment is what its target now holds, so `x[0] = 1`
    /// gives all of `x`.
    pub(super) fn statement_with_value(&mut self, statement: &Statement<'a>) -> Result<()> {
        let position = statement.position;
        self.label(statement);
        let target = match &statement.action {
            Action::Expression(expr) => return self.expression(expr),
            Action::Assignment { targets, value } if matches!(targets.last(), Some(Target::Unpack(..))) => {
                return self.assignment(targets, value, true);
            }
            Action::Assignment { targets, .. } => targets.last(),
            Action::Update { target, .. } => Some(&**target),
            _ => None,
        };
        self.statement(statement)?;
        match target.and_then(root) {
            Some(name) => self.load(name, position),
            None => self.constant(Arg::None, position),
        }
        Ok(())
    }

    /// Has errors call what follows by the name that `statement` assigns.
    fn label(&mut self, statement: &Statement<'a>) {
        let label = match &statement.action {
            Action::Assignment { targets, .. } => targets.first().and_then(root),
            Action::Update { target, .. } => root(target),
            _ => None,
        };
        let label = label.unwrap_or("result");
        self.scope().statement = self.name(&label[..label.floor_char_boundary(MAX_LABEL)]);
    }

    pub(super) fn statement(&mut self, statement: &Statement<'a>) -> Result<()> {
        let position = statement.position;
        self.label(statement);
        match &statement.action {
            Action::Expression(expr) => self.expression(expr).map(|()| _ = self.emit(Pop, position))?,
            Action::Assignment { targets, value } => self.assignment(targets, value, false)?,
            Action::Update { target, operator, value } => self.update(target, *operator, value)?,
            Action::If { branches, otherwise } => self.branches(branches, otherwise)?,
            Action::While { condition, body, otherwise } => {
                let start = self.emit(BeginLoop, position) + 1;
                self.expression(condition)?;
                let exit = self.emit(JumpUnless(0), condition.position);
                self.loop_body(
                    Loop { start, breaks: Vec::new(), has_iterator: false },
                    exit,
                    body,
                    otherwise,
                    position,
                )?;
            }
            Action::For { target, items, body, otherwise } => {
                let start = self.begin_for(items).map(|()| self.next_item(items.position))?;
                self.assign(target, false)?;
                self.loop_body(
                    Loop { start, breaks: Vec::new(), has_iterator: true },
                    start,
                    body,
                    otherwise,
                    position,
                )?;
            }
            Action::Break | Action::Continue => {
                self.leave_turn(matches!(statement.action, Action::Break), position)?
            }
            Action::With { context, body } => {
                self.expression(context)?;
                self.emit(Enter, context.position);
                self.block(body)?;
            }
            Action::Def { name, definition } => {
                self.definition(name, definition, position)?;
                self.store(name, position);
            }
            Action::Return(_) if self.scopes.len() == 1 => {
                return Err(invalid(
                    position,
                    "`return` is outside a function; the value of the last statement is the result",
                ));
            }
            Action::Return(value) => {
                match value {
                    Some(value) => self.expression(value)?,
                    None => self.constant(Arg::None, position),
                }
                self.emit(Return, position);
            }
            Action::Assert(condition, message) => self.assertion(condition, message.as_deref(), position)?,
            Action::Raise(error) => self.expression(error).map(|()| _ = self.emit(Raise, position))?,
            Action::Delete(targets) => targets.iter().try_for_each(|target| self.delete(target))?,
            Action::Import(imports) => imports.iter().try_for_each(|import| self.import(import))?,
            Action::Global(_) | Action::Nonlocal(_) | Action::Pass => {}
        }
        Ok(())
    }

    /// If it `keeps_items`, it leaves the tuple of the value's items on the stack.
    fn assignment(&mut self, targets: &[Target<'a>], value: &Expr<'a>, keeps_items: bool) -> Result<()> {
        let mut is_alias = self.variables.note_assignment(targets, value);
        self.expression(value)?;
        for (number, target) in targets.iter().enumerate() {
            let is_last = number + 1 == targets.len();
            if is_last && keeps_items {
                self.emit_op(ToTuple, "unpack", value.position);
            }
            if !is_last || keeps_items {
                self.emit(Duplicate(1), value.position);
            }
            self.assign(target, is_alias)?;
            is_alias = true;
        }
        Ok(())
    }

    /// Assigns the value on the stack, which has another name if it `is_alias`.
    pub(super) fn assign(&mut self, target: &Target<'a>, is_alias: bool) -> Result<()> {
        match *target {
            Target::Name(name, position) => {
                if self.marked.contains(name) {
                    self.emit(Differentiable { anew: !is_alias }, position);
                }
                self.store(name, position);
            }
            Target::Item(ref owner, ref key, position) => {
                let count = self.expression(owner).and_then(|()| self.keys(key))?;
                self.write(SetItem(count), target, position);
            }
            Target::Attribute(ref owner, name, position) => {
                let name = self.expression(owner).map(|()| self.name(name))?;
                self.write(SetAttribute(name), target, position);
            }
            Target::Unpack(ref targets, star, position) => {
                self.emit_op(
                    Unpack { count: index(targets.len()), star: star.map(index) },
                    "unpack",
                    position,
                );
                targets.iter().try_for_each(|target| self.assign(target, is_alias))?;
            }
        }
        Ok(())
    }

    fn write(&mut self, instruction: Instruction, target: &Target<'a>, position: Position) {
        self.emit_op(
            instruction,
            if matches!(instruction, SetItem(_)) { "setitem" } else { "setattr" },
            position,
        );
        root(target).into_iter().for_each(|name| self.mark_again(name, position));
    }

    fn store(&mut self, name: &'a str, position: Position) {
        let place = self.place(name);
        self.emit(Store(place), position);
    }

    fn update(&mut self, target: &Target<'a>, operator: Operator, value: &Expr<'a>) -> Result<()> {
        let operate = |this: &mut Self| {
            let plain = binary(&operator.symbol[..operator.symbol.len() - 1], operator.position)?;
            this.expression(value).map(|()| this.emit_op(InPlace(plain), plain.op_name(), operator.position))
        };
        let (read, write, operands, position) = match *target {
            Target::Name(name, position) => {
                self.load(name, position);
                return operate(self).and_then(|_| self.assign(target, false));
            }
            Target::Item(ref owner, ref key, position) => {
                let count = self.expression(owner).and_then(|()| self.keys(key))?;
                (Item(count), SetItem(count), count + 1, position)
            }
            Target::Attribute(ref owner, name, position) => {
                let name = self.expression(owner).map(|()| self.name(name))?;
                (Attribute(name), SetAttribute(name), 1, position)
            }
            Target::Unpack(.., position) => {
                return Err(invalid(position, "several targets cannot be updated at once"));
            }
        };
        self.emit(Duplicate(operands), position);
        self.emit_op(read, "getitem", position);
        operate(self)?;
        self.emit(Bury(operands), position);
        self.write(write, target, position);
        Ok(())
    }

    fn delete(&mut self, target: &Target<'a>) -> Result<()> {
        match *target {
            Target::Name(name, position) => {
                let place = self.place(name);
                [Load(place), Pop, Clear(place)]
                    .into_iter()
                    .for_each(|instruction| _ = self.emit(instruction, position));
            }
            Target::Item(ref owner, ref key, position) => {
                self.expression(owner).and_then(|()| self.expression(key))?;
                self.emit(DeleteItem, position);
            }
            Target::Unpack(ref targets, ..) => targets.iter().try_for_each(|target| self.delete(target))?,
            Target::Attribute(.., position) => {
                return Err(invalid(position, "an attribute cannot be deleted"));
            }
        }
        Ok(())
    }

    fn branches(&mut self, branches: &[(Expr<'a>, Block<'a>)], otherwise: &Block<'a>) -> Result<()> {
        let mut ends = Vec::new();
        for (number, (condition, body)) in branches.iter().enumerate() {
            self.expression(condition)?;
            let skip = self.emit(JumpUnless(0), condition.position);
            self.block(body)?;
            if number + 1 < branches.len() || !otherwise.is_empty() {
                ends.push(self.emit(Jump(0), condition.position));
            }
            self.land(skip);
        }
        self.block(otherwise)?;
        ends.into_iter().for_each(|end| self.land(end));
        Ok(())
    }

    pub(super) fn begin_for(&mut self, items: &Expr<'a>) -> Result<()> {
        self.expression(items)?;
        self.emit(Iterate, items.position);
        self.emit(BeginLoop, items.position);
        Ok(())
    }

    pub(super) fn next_item(&mut self, position: Position) -> u32 {
        self.emit(Next(0), position)
    }

    /// Compiles a loop from its body on. The jump at index `exit` is taken when it has run out.
    fn loop_body(
        &mut self,
        turns: Loop,
        exit: u32,
        body: &Block<'a>,
        otherwise: &Block<'a>,
        position: Position,
    ) -> Result<()> {
        let start = turns.start;
        self.scope().loops.push(turns);
        self.block(body)?;
        let breaks = self.scope().loops.pop().map(|turns| turns.breaks).unwrap_or_default();
        self.emit(Jump(start), position);
        self.land(exit);
        self.emit(EndLoop, position);
        self.block(otherwise)?;
        breaks.into_iter().for_each(|jump| self.land(jump));
        Ok(())
    }

    fn leave_turn(&mut self, is_break: bool, position: Position) -> Result<()> {
        let Some(&Loop { start, has_iterator, .. }) = self.scope().loops.last() else {
            return Err(invalid(position, "`break` and `continue` must be within a loop"));
        };
        if !is_break {
            self.emit(Jump(start), position);
            return Ok(());
        }
        if has_iterator {
            self.emit(Pop, position);
        }
        self.emit(EndLoop, position);
        let jump = self.emit(Jump(0), position);
        self.scope().loops.last_mut().into_iter().for_each(|turns| turns.breaks.push(jump));
        Ok(())
    }

    fn assertion(
        &mut self,
        condition: &Expr<'a>,
        message: Option<&Expr<'a>>,
        position: Position,
    ) -> Result<()> {
        self.expression(condition)?;
        self.emit(Not, condition.position);
        let holds = self.emit(JumpUnless(0), position);
        let text = if message.is_some() { "AssertionError: " } else { "AssertionError" };
        self.constant(Arg::Str(text.into()), position);
        if let Some(message) = message {
            self.constant(Arg::None, position);
            self.expression(message)?;
            self.constant(Arg::None, position);
            self.emit(Format(2), position);
        }
        self.emit(Raise, position);
        self.land(holds);
        Ok(())
    }

    fn import(&mut self, import: &Import<'a>) -> Result<()> {
        let Import { ref path, name, position } = *import;
        let package = path[0];
        if !matches!(package, "numpy" | "scipy" | "math" | "__future__") {
            return Err(invalid(
                position,
                format!("{package} cannot be imported: a program has only numpy, scipy and math"),
            ));
        }
        let is_star = name == Some("*");
        if is_star && path[..] != ["numpy"] {
            return Err(invalid(position, "only numpy can be imported with `*`; list the names"));
        }
        // NumPy's functions are there without a prefix, and `*` makes its `sum` and `any` hide Python's.
        if !is_star && package != "__future__" {
            self.imports_numpy |= package == "numpy";
            let path = self.name(&if name.is_some() { path.join(".") } else { package.to_owned() });
            self.emit(Instruction::Import(path), position);
            self.store(imported_name(import), position);
        }
        Ok(())
    }
}

/// The first name that an assignment to `target` binds or changes.
fn root<'a>(mut target: &Target<'a>) -> Option<&'a str> {
    let mut owner = loop {
        match target {
            Target::Name(name, _) => return Some(name),
            Target::Item(owner, ..) | Target::Attribute(owner, ..) => break owner,
            Target::Unpack(targets, ..) => target = targets.first()?,
        }
    };
    loop {
        match &owner.form {
            Form::Name(name) => return Some(name),
            Form::Chain(base, suffixes)
                if !suffixes.iter().any(|suffix| matches!(suffix, arrayd_expr::syntax::Suffix::Call(..))) =>
            {
                owner = base
            }
            _ => return None,
        }
    }
}
