//! Writes a dict as the text of a JSON object, which is how ops take attributes.

use std::fmt::Write;

use arrayd_request::MAX_ARG_DEPTH;
use arrayd_tensor::{Result, Scalar, bail};

use crate::runtime::Runtime;
use crate::value::Val;

impl Runtime<'_, '_> {
    /// `value` as JSON. A number that is not finite is a string, and so is a date or a duration.
    pub fn json(&mut self, value: &Val) -> Result<Val> {
        let mut text = String::new();
        self.append_json(&mut text, value.clone(), 0)?;
        Val::text(&self.heap, text)
    }

    fn append_json(&mut self, text: &mut String, mut value: Val, depth: usize) -> Result<()> {
        if depth > MAX_ARG_DEPTH {
            bail!(TooLarge, "lists and dicts nest past the limit of {MAX_ARG_DEPTH}");
        }
        self.work(16)?;
        self.check_text(text.len())?;
        self.finish(&mut value)?;
        if let Val::Array(x) = &value
            && x.rank() == 0
        {
            value = self.read(x, &[]).and_then(|scalar| self.known(scalar))?;
        }
        match (&value, value.known_number()) {
            (Val::None, _) => *text += "null",
            (Val::Str(own), _) => append_string(text, &own.text),
            (_, Some(Scalar::Bool(flag))) => *text += if flag { "true" } else { "false" },
            (_, Some(Scalar::Int(number))) => *text += &number.to_string(),
            (_, Some(Scalar::Float(number))) if number.is_finite() => *text += &format!("{number:?}"),
            (_, Some(Scalar::Float(number))) => {
                append_string(text, &number.to_string().replace("inf", "Infinity"))
            }
            (Val::Scalar(dtype, _), _) if dtype.is_time() => append_string(text, &self.format(&value, "")?),
            (Val::Dict(_) | Val::List(_) | Val::Tuple(_) | Val::Array(_), _) => {
                self.append_items(text, &value, depth)?
            }
            _ => bail!(UnsupportedDtype, "JSON cannot hold {value}"),
        }
        Ok(())
    }

    fn append_items(&mut self, text: &mut String, container: &Val, depth: usize) -> Result<()> {
        let [open, close] = if matches!(container, Val::Dict(_)) { ['{', '}'] } else { ['[', ']'] };
        text.push(open);
        for (at, item) in self.collect(container.clone())?.iter().enumerate() {
            *text += if at > 0 { "," } else { "" };
            let item = match (container, item) {
                (Val::Dict(dict), Val::Str(key)) => {
                    append_string(text, &key.text);
                    text.push(':');
                    dict.borrow().values.borrow()[at].clone()
                }
                (Val::Dict(_), key) => bail!(UnsupportedDtype, "a key must be a string, not {key}"),
                _ => item.clone(),
            };
            self.append_json(text, item, depth + 1)?;
        }
        text.push(close);
        Ok(())
    }
}

fn append_string(text: &mut String, string: &str) {
    text.push('"');
    for character in string.chars() {
        match character {
            '"' | '\\' => text.extend(['\\', character]),
            '\0'..' ' => write!(text, "\\u{:04x}", u32::from(character)).expect("a string grows"),
            _ => text.push(character),
        }
    }
    text.push('"');
}
