//! Changes members of a JSON object, and keeps the text of the others. Parsing those and writing them again would
//! alter long integers, and the bare `NaN` that Python writes.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use arrayd_tensor::{Result, error};
use serde_json::Value;
use serde_json::value::RawValue;

use super::json::non_finite_words;

/// The names and the texts of an object's members, in order.
pub struct Members<'a>(pub Vec<(String, Cow<'a, str>)>);

impl<'a> Members<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        // Each word that JSON lacks becomes a number of the same length, so that the places stay.
        let mut valid = text.as_bytes().to_vec();
        non_finite_words(text.as_bytes()).for_each(|word| valid[word].fill(b'1'));
        let members: HashMap<String, &RawValue> = serde_json::from_slice(&valid)
            .map_err(|cause| error!(InvalidArgument, "its metadata is damaged: {cause}"))?;
        let start = |value: &RawValue| value.get().as_ptr().addr() - valid.as_ptr().addr();
        let mut members: Vec<_> = members.into_iter().collect();
        members.sort_unstable_by_key(|(_, value)| start(value));
        let own_text =
            |(name, value): (String, &RawValue)| (name, text[start(value)..][..value.get().len()].into());
        Ok(Self(members.into_iter().map(own_text).collect()))
    }

    /// `text` with what `change` makes of the object at `path` in it.
    pub fn change(text: &str, path: &[&str], change: impl FnOnce(&mut Members<'_>)) -> Result<String> {
        let mut texts = vec![text];
        let mut objects = Vec::new();
        for name in path {
            let object = Members::parse(texts[texts.len() - 1])?;
            match object.0.iter().find(|(own, _)| own == name) {
                Some((_, Cow::Borrowed(inner))) => texts.push(inner),
                _ => return Err(error!(InvalidArgument, "its metadata has no {name:?}")),
            }
            objects.push(object);
        }
        let mut innermost = Members::parse(texts[texts.len() - 1])?;
        change(&mut innermost);
        Ok(objects.into_iter().zip(path).rfold(innermost.to_string(), |inner, (mut object, name)| {
            object.set(name, inner);
            object.to_string()
        }))
    }

    /// Replaces the member called `name`, or adds it at the end.
    pub fn set(&mut self, name: &str, text: String) {
        match self.0.iter_mut().find(|(own, _)| own == name) {
            Some((_, old)) => *old = text.into(),
            None => self.0.push((name.into(), text.into())),
        }
    }
}

impl fmt::Display for Members<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("{")?;
        for (at, (name, text)) in self.0.iter().enumerate() {
            write!(f, "{}\n  {}: {text}", if at == 0 { "" } else { "," }, Value::from(name.as_str()))?;
        }
        f.write_str("\n}")
    }
}

/// The metadata of an array, with another `shape`.
pub fn with_shape(text: &str, shape: &[usize]) -> Result<String> {
    Members::change(text, &[], |members| members.set("shape", Value::from(shape).to_string()))
}
