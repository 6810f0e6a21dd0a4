//! Lowers statements, and gives assigned names to the steps that yield them.

use arrayd_request::{Arg, Step};
use arrayd_tensor::{Position, Result, Scalar};

use super::{Lowering, PREVIOUS, RESULT};
use crate::syntax::{Expr, Operator, Place, Statement, Target};

/// The most bytes of a statement's name that errors show. Every step holds a copy of that name.
const MAX_LABEL: usize = 128;

impl<'a> Lowering<'a> {
    /// Lowers a statement. If a name is `wanted` for its value, the last step yields that value under that
    /// name.
    pub(super) fn statement(&mut self, statement: Statement<'a>, wanted: Option<&'a str>) -> Result<()> {
        let label = match &statement {
            Statement::Expression(_) => RESULT,
            Statement::Assignment { targets, .. } => first_name(targets).unwrap_or(RESULT),
            Statement::Update { place, .. } => place.name,
        };
        self.statement = &label[..label.floor_char_boundary(MAX_LABEL)];
        match statement {
            Statement::Expression(expr) => {
                let position = expr.position;
                let value = self.expression(expr)?;
                return wanted.map_or(Ok(()), |name| self.bind(name, value, position));
            }
            Statement::Assignment { targets, value } => self.assignment(targets, value, wanted.is_some())?,
            Statement::Update { place, operator, value } => self.update(place, operator, value)?,
        }
        match (wanted, self.steps.last()) {
            (Some(PREVIOUS), Some(Step { id, origin: Some(origin), .. })) => {
                self.bind(PREVIOUS, Arg::Ref(id.clone()), origin.position)
            }
            _ => Ok(()),
        }
    }

    fn assignment(&mut self, mut targets: Vec<Target<'a>>, expr: Expr<'a>, is_wanted: bool) -> Result<()> {
        let position = expr.position;
        let mut value = self.expression(expr)?;
        if targets.len() > 1 {
            // The value may refer to a name that one of the targets is about to shadow.
            value = self.emit("let", vec![value], position)?;
        }
        let Some(last) = targets.pop() else { return Ok(()) };
        for target in targets {
            // A step of its own to be named, since the later targets refer to `value` by its id.
            let copy = self.emit("let", vec![value.clone()], position)?;
            self.assign(target, copy)?;
        }
        if let Some(unpacked) = self.assign(last, value)?
            && is_wanted
        {
            self.emit("let", vec![unpacked], position)?;
        }
        Ok(())
    }

    /// Assigns `value`, and gives the tuple of its items if the target unpacks it.
    fn assign(&mut self, target: Target<'a>, value: Arg) -> Result<Option<Arg>> {
        match target {
            Target::Place(Place { name, key: None, position }) => self.bind(name, value, position)?,
            Target::Place(Place { name, key: Some(key), position }) => {
                let (whole, keys) = (self.name(name, position)?, self.keys(key)?);
                let changed = self.emit("setitem", [vec![whole, value], keys].concat(), position)?;
                self.bind(name, changed, position)?;
            }
            Target::Unpack(targets, position) => {
                let count = Arg::Number(Scalar::Int(targets.len() as i128));
                let items = self.push("unpack", vec![value, count], Vec::new(), position)?;
                for (index, target) in targets.into_iter().enumerate() {
                    self.assign(target, Arg::Ref(format!("{items}.{index}")))?;
                }
                return Ok(Some(Arg::Ref(items)));
            }
        }
        Ok(None)
    }

    fn update(&mut self, place: Place<'a>, operator: Operator, expr: Expr<'a>) -> Result<()> {
        let Place { name, key, position } = place;
        let whole = self.name(name, position)?;
        let Some(key) = key else {
            let operand = self.expression(expr)?;
            let changed = self.operator(operator, [whole, operand])?;
            return self.bind(name, changed, position);
        };
        let keys = self.keys(key)?;
        let part = self.emit("getitem", [vec![whole.clone()], keys.clone()].concat(), position)?;
        let operand = self.expression(expr)?;
        let part = self.operator(operator, [part, operand])?;
        let changed = self.emit("setitem", [vec![whole, part], keys].concat(), position)?;
        self.bind(name, changed, position)
    }

    /// Makes sure that the last step yields `value`, and gives that step the id `name`. No other step may
    /// refer to its old id.
    pub(super) fn bind(&mut self, name: &'a str, value: Arg, position: Position) -> Result<()> {
        let is_unnamed_last = matches!(
            (&value, self.steps.last()),
            (Arg::Ref(id), Some(last)) if *id == last.id && id.starts_with('%')
        );
        if !is_unnamed_last {
            self.emit("let", vec![value], position)?;
        }
        if let Some(last) = self.steps.last_mut() {
            name.clone_into(&mut last.id);
        }
        self.variables.insert(name);
        Ok(())
    }
}

fn first_name<'a>(mut targets: &[Target<'a>]) -> Option<&'a str> {
    loop {
        match targets.first()? {
            Target::Place(place) => return Some(place.name),
            Target::Unpack(inner, _) => targets = inner,
        }
    }
}
