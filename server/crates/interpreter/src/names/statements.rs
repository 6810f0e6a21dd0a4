//! Follows a program's statements.

use arrayd_expr::syntax::{Action, Block, Expr, Form, Statement, Target};
use arrayd_tensor::Result;

use super::{Known, Walker};
use crate::namespaces;
use crate::value::Val;

/// The steps for which a loop, with those within it, is followed turn by turn.
const UNROLLED_STEPS: usize = 200_000;

/// How a statement ends.
pub(super) enum Flow<'t> {
    Next,
    Break,
    Continue,
    Return(Known<'t>),
}

/// The variable that `expr` is, or takes an item of.
pub(super) fn root<'t>(expr: &Expr<'t>) -> Option<&'t str> {
    match &expr.form {
        Form::Name(name) => Some(name),
        Form::Chain(base, _) => root(base),
        _ => None,
    }
}

impl<'t> Walker<'t, '_, '_, '_> {
    pub(super) fn block(&mut self, block: &'t Block<'t>) -> Result<Flow<'t>> {
        for statement in block {
            match self.nested(|this| this.statement(statement))? {
                Flow::Next => {}
                other => return Ok(other),
            }
        }
        Ok(Flow::Next)
    }

    fn statement(&mut self, statement: &'t Statement<'t>) -> Result<Flow<'t>> {
        match &statement.action {
            Action::Expression(expr) | Action::Raise(expr) => _ = self.expression(expr)?,
            Action::Assert(condition, message) => {
                self.expression(condition)?;
                message.iter().try_for_each(|message| self.expression(message).map(drop))?;
            }
            Action::Assignment { targets, value } => {
                let value = self.expression(value)?;
                targets.iter().try_for_each(|target| self.assign(target, value.clone()))?;
            }
            Action::Update { target, operator, value } => {
                let old = if let Target::Name(name, _) = **target { self.variable(name) } else { None };
                let operand = self.expression(value)?;
                let new = self.binary(operator.symbol, old.unwrap_or(Known::Unknown), operand);
                self.assign(target, new)?;
            }
            Action::Delete(targets) => targets.iter().try_for_each(|target| match target {
                Target::Item(owner, ..) => {
                    root(owner).into_iter().for_each(|name| self.note_change(name, false));
                    Ok(())
                }
                _ => self.assign(target, Known::Unknown),
            })?,
            Action::If { branches, otherwise } => return self.branches(branches, otherwise),
            Action::While { condition, body, otherwise } => {
                let mut goes_on =
                    |this: &mut Self, _| this.expression(condition).map(|holds| this.truth(&holds));
                let ending = self.repeat(&mut goes_on, &mut |this| this.block(body))?;
                return self.after_loop(ending, otherwise);
            }
            Action::For { target, items, body, otherwise } => {
                let ending = self.for_each(target, items, &mut |this| this.block(body))?;
                return self.after_loop(ending, otherwise);
            }
            Action::With { body, .. } => return self.block(body),
            Action::Def { name, definition } => {
                self.define(definition).map(|function| self.bind(name, function))?
            }
            Action::Return(value) => {
                let value = value.as_ref().map_or(Ok(Val::None.into()), |value| self.expression(value))?;
                return Ok(Flow::Return(value));
            }
            Action::Import(imports) => {
                for import in imports {
                    let path = if import.name.is_some() { &import.path[..] } else { &import.path[..1] };
                    self.bind(import.name.unwrap_or(path[0]), namespaces::import(&path.join(".")).into());
                }
            }
            Action::Global(names) => {
                self.scopes[self.scope].outer.extend(names.iter().map(|&name| (name, 0)))
            }
            Action::Nonlocal(names) => {
                for &name in names {
                    let owner = self.owner(self.scope, name);
                    self.scopes[self.scope].outer.extend(owner.map(|owner| (name, owner)));
                }
            }
            Action::Break => return Ok(Flow::Break),
            Action::Continue => return Ok(Flow::Continue),
            Action::Pass => {}
        }
        Ok(Flow::Next)
    }

    fn assign(&mut self, target: &'t Target<'t>, value: Known<'t>) -> Result<()> {
        match target {
            Target::Name(name, _) => self.bind(name, value),
            Target::Attribute(owner, ..) => _ = self.expression(owner)?,
            Target::Item(container, key, _) => {
                let (owner, key) = (self.expression(container)?, self.expression(key)?);
                let is_known = match (&owner, key.whole()) {
                    (Known::Value(owner), Some(key)) => {
                        self.machine.rt.set_item(owner, std::slice::from_ref(key), value.into_item()).is_ok()
                    }
                    (Known::Unknown, _) => return Ok(()),
                    _ => false,
                };
                root(container).into_iter().for_each(|name| self.note_change(name, is_known));
            }
            Target::Unpack(targets, star, _) => {
                let items =
                    self.machine.rt.unpack(value.into_item(), targets.len(), star.map(|at| at as u32));
                for (at, target) in targets.iter().enumerate() {
                    self.assign(
                        target,
                        items.as_ref().map_or(Known::Unknown, |items| items[at].clone().into()),
                    )?;
                }
            }
        }
        Ok(())
    }

    fn branches(
        &mut self,
        branches: &'t [(Expr<'t>, Block<'t>)],
        otherwise: &'t Block<'t>,
    ) -> Result<Flow<'t>> {
        let (mut chosen, mut is_certain) = (otherwise, true);
        for (condition, body) in branches {
            let holds = self.expression(condition)?;
            match self.truth(&holds) {
                Some(false) => {}
                Some(true) => {
                    chosen = body;
                    break;
                }
                None => {
                    is_certain = false;
                    self.perhaps_run(&mut |this| this.block(body))?;
                }
            }
        }
        if is_certain { self.block(chosen) } else { self.perhaps_run(&mut |this| this.block(chosen)) }
    }

    /// Visits statements that may or may not run, and goes on after them however they end.
    fn perhaps_run(&mut self, body: &mut dyn FnMut(&mut Self) -> Result<Flow<'t>>) -> Result<Flow<'t>> {
        let flow = self.perhaps(body)?;
        self.doubtful_exits += usize::from(!matches!(flow, Flow::Next));
        Ok(Flow::Next)
    }

    /// Follows `for target in items`. Gives how the loop ends, if that is known.
    pub(super) fn for_each(
        &mut self,
        target: &'t Target<'t>,
        items: &'t Expr<'t>,
        body: &mut dyn FnMut(&mut Self) -> Result<Flow<'t>>,
    ) -> Result<Option<Flow<'t>>> {
        let items = self.expression(items)?.into_item();
        let mut iterator = self.machine.rt.iterate(items).ok();
        let mut goes_on = |this: &mut Self, is_unrolled: bool| match iterator
            .as_mut()
            .filter(|_| is_unrolled)
            .map(|iterator| this.machine.rt.next(iterator))
        {
            Some(Ok(Some(item))) => this.assign(target, item.into()).map(|()| Some(true)),
            Some(Ok(None)) => Ok(Some(false)),
            Some(Err(_)) | None => this.assign(target, Known::Unknown).map(|()| None),
        };
        self.repeat(&mut goes_on, body)
    }

    /// Follows a loop turn by turn while `goes_on` knows whether there is another, and is told to find that out.
    fn repeat(
        &mut self,
        goes_on: &mut dyn FnMut(&mut Self, bool) -> Result<Option<bool>>,
        body: &mut dyn FnMut(&mut Self) -> Result<Flow<'t>>,
    ) -> Result<Option<Flow<'t>>> {
        let (start, exits, outer) = (self.steps, self.doubtful_exits, self.unrolls_until);
        let until = *self.unrolls_until.get_or_insert(start + UNROLLED_STEPS);
        let mut ending = None;
        while ending.is_none() && self.steps < until {
            self.count(1)?;
            ending = match goes_on(self, true)? {
                None => break,
                Some(false) => Some(Flow::Next),
                Some(true) => Some(body(self)?).filter(|flow| matches!(flow, Flow::Break | Flow::Return(_))),
            };
        }
        if ending.is_none() {
            // The first visit finds what a turn changes, and the second has that unknown.
            for _ in 0..2 {
                self.perhaps_run(&mut |this| goes_on(this, false).and_then(|_| body(this)))?;
            }
        }
        self.unrolls_until = outer;
        if self.doubtful_exits > exits {
            return self.forget_since(start).map(|()| None);
        }
        Ok(ending)
    }

    fn after_loop(&mut self, ending: Option<Flow<'t>>, otherwise: &'t Block<'t>) -> Result<Flow<'t>> {
        match ending {
            None => self.perhaps_run(&mut |this| this.block(otherwise)),
            Some(Flow::Next | Flow::Continue) => self.block(otherwise),
            Some(Flow::Break) => Ok(Flow::Next),
            Some(returned) => Ok(returned),
        }
    }
}
