//! Python's `str`, `repr` and `format`.

use arrayd_request::MAX_ARG_DEPTH;
use arrayd_tensor::time::Iso;
use arrayd_tensor::{DType, Kind, NAT, Result, Scalar, TimeUnit, bail, error};

use crate::array::Access;
use crate::runtime::Runtime;
use crate::value::Val;

/// A format, as in `>+08,.2f`.
struct Format {
    fill: char,
    align: Option<char>,
    sign: Option<char>,
    width: usize,
    separator: Option<char>,
    precision: Option<usize>,
    style: Option<char>,
}

/// Takes the first character of `text`, if it is one of these `choices`.
fn take(text: &mut &str, choices: &str) -> Option<char> {
    let first = text.chars().next().filter(|&first| choices.contains(first))?;
    *text = &text[first.len_utf8()..];
    Some(first)
}

/// Takes the number that `text` starts with, if that is small.
fn take_count(text: &mut &str) -> Option<usize> {
    let rest = text.trim_start_matches(|character: char| character.is_ascii_digit());
    let count: u8 = text[..text.len() - rest.len()].parse().ok()?;
    *text = rest;
    Some(count.into())
}

impl Format {
    fn parse(mut text: &str) -> Option<Self> {
        let mut characters = text.chars();
        let mut fill =
            characters.next().filter(|_| characters.next().is_some_and(|align| "<>^=".contains(align)));
        text = &text[fill.map_or(0, char::len_utf8)..];
        let (mut align, sign) = (take(&mut text, "<>^="), take(&mut text, "+- "));
        if take(&mut text, "0").is_some() {
            (fill, align) = (fill.or(Some('0')), align.or(Some('=')));
        }
        let (width, separator) = (take_count(&mut text).unwrap_or(0), take(&mut text, ",_"));
        let precision = if take(&mut text, ".").is_some() { Some(take_count(&mut text)?) } else { None };
        let style = take(&mut text, "sdefg%");
        text.is_empty().then_some(Self {
            fill: fill.unwrap_or(' '),
            align,
            sign,
            width,
            separator,
            precision,
            style,
        })
    }

    fn pad(&self, sign: &str, text: &str, usual_align: char) -> String {
        let missing = self.width.saturating_sub(sign.len() + text.chars().count());
        let [before, within, after] = match self.align.unwrap_or(usual_align) {
            '<' => [0, 0, missing],
            '=' => [0, missing, 0],
            '^' => [missing / 2, 0, missing - missing / 2],
            _ => [missing, 0, 0],
        }
        .map(|count| self.fill.to_string().repeat(count));
        [&before, sign, &within, text, &after].concat()
    }

    fn text(&self, text: &str) -> Option<String> {
        let is_for_text = matches!((self.style, self.sign, self.separator), (None | Some('s'), None, None))
            && self.align != Some('=');
        is_for_text.then(|| {
            self.pad("", &text.chars().take(self.precision.unwrap_or(usize::MAX)).collect::<String>(), '<')
        })
    }

    fn number(&self, number: Scalar) -> Option<String> {
        let (value, digits) = (number.parts().0, self.precision.unwrap_or(6));
        let text = match (number, self.style, self.precision) {
            (Scalar::Complex(..), ..) => return None,
            (Scalar::Bool(flag), None | Some('d'), None) => u8::from(flag).to_string(),
            (Scalar::Int(value), None | Some('d'), None) => value.to_string(),
            (Scalar::Float(value), None, None) => respelled(&format!("{value:?}")),
            (Scalar::Float(value), None, Some(_)) => significant(value, digits.max(1), true),
            (_, Some('g'), _) => significant(value, digits.max(1), false),
            (_, Some('f'), _) => respelled(&format!("{value:.digits$}")),
            (_, Some('e'), _) => respelled(&format!("{value:.digits$e}")),
            (_, Some('%'), _) => respelled(&format!("{:.digits$}%", value * 100.0)),
            _ => return None,
        };
        let (sign, mut text) = match (text.strip_prefix('-'), self.sign) {
            (Some(text), _) => ("-", text.to_owned()),
            (None, Some('+')) => ("+", text),
            (None, Some(' ')) => (" ", text),
            _ => ("", text),
        };
        if let Some(separator) = self.separator {
            // Python would put separators among the leading zeros too.
            (self.fill != '0').then_some(())?;
            let whole = text.find(|character: char| !character.is_ascii_digit()).unwrap_or(text.len());
            (1..whole).rev().filter(|at| (whole - at) % 3 == 0).for_each(|at| text.insert(at, separator));
        }
        Some(self.pad(sign, &text, '>'))
    }
}

/// A float's digits, as Rust writes them, in Python's spelling.
fn respelled(digits: &str) -> String {
    match digits
        .split_once('e')
        .and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse::<i32>().ok()?)))
    {
        Some((mantissa, exponent)) => format!("{mantissa}e{exponent:+03}"),
        None => digits.replace("NaN", "nan"),
    }
}

/// The style `g`, or else a precision without a style, which `keeps_point`.
fn significant(value: f64, digits: usize, keeps_point: bool) -> String {
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    let scientific = format!("{value:.*e}", digits - 1);
    let Some((mantissa, Ok(exponent))) =
        scientific.split_once('e').map(|(mantissa, exponent)| (mantissa, exponent.parse::<isize>()))
    else {
        return respelled(&scientific);
    };
    if exponent < -4 || exponent >= digits as isize - isize::from(keeps_point) {
        return format!("{}e{exponent:+03}", trimmed(mantissa));
    }
    let text = trimmed(&format!("{value:.*}", (digits - 1).saturating_add_signed(-exponent)));
    if keeps_point && !text.contains('.') { text + ".0" } else { text }
}

/// The text of a number, if its `dtype` is none or one whose shortest digits are known.
fn number_text(number: Scalar, dtype: Option<DType>) -> Option<String> {
    let part = |value: f64| respelled(format!("{value:?}").trim_end_matches(".0"));
    Some(match (number, dtype) {
        (Scalar::Float(value), Some(DType::Float32)) => respelled(&format!("{:?}", value as f32)),
        (Scalar::Float(value), None | Some(DType::Float64)) => respelled(&format!("{value:?}")),
        (Scalar::Complex(re, im), None | Some(DType::Complex128)) => match (re.to_bits(), part(im)) {
            (0, im) => format!("{im}j"),
            (_, im) => format!("({}{}{im}j)", part(re), if im.starts_with('-') { "" } else { "+" }),
        },
        (Scalar::Float(_) | Scalar::Complex(..), _) => return None,
        _ => number.to_string(),
    })
}

/// The `str` or the `repr` of a date or a duration in this `unit`.
fn time_text(count: i64, kind: Kind, unit: TimeUnit, is_repr: bool) -> String {
    let date = Iso(count, unit);
    // The text of a date tells most units. NumPy leaves those out of a `repr`, and weeks too.
    let shows_unit = count == NAT || unit == TimeUnit::Hour;
    match (kind, is_repr) {
        (Kind::Datetime, false) => date.to_string(),
        (Kind::Datetime, true) if shows_unit => format!("np.datetime64('{date}','{unit}')"),
        (Kind::Datetime, true) => format!("np.datetime64('{date}')"),
        (_, false) if count == NAT => "NaT".to_owned(),
        (_, false) => format!("{count} {}", unit.plural()),
        (_, true) => {
            let count = if count == NAT { "'NaT'".to_owned() } else { count.to_string() };
            let unit = if unit == TimeUnit::Generic { String::new() } else { format!(",'{unit}'") };
            format!("np.timedelta64({count}{unit})")
        }
    }
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let escaped = text.chars().map(|character| match character {
        '\\' | '\n' | '\r' | '\t' => character.escape_default().to_string(),
        _ if character == quote => format!("\\{quote}"),
        _ if character.is_control() => format!("\\x{:02x}", u32::from(character)),
        _ => character.to_string(),
    });
    format!("{quote}{}{quote}", escaped.collect::<String>())
}

impl Runtime<'_, '_> {
    /// Python's `format(value, format)`.
    pub fn format(&mut self, value: &Val, format: &str) -> Result<String> {
        let value =
            self.known(value.clone()).map(|known| known.known_number().map_or(value.clone(), Val::from))?;
        if format.is_empty() {
            return self.text_of(&value, false);
        }
        let text = Format::parse(format).and_then(|format| match &value {
            Val::Str(text) => format.text(&text.text),
            _ => format.number(value.number()?),
        });
        text.ok_or_else(|| error!(InvalidArgument, "the format {format:?} is not supported for {value}"))
    }

    /// Python's `str(value)`, or its `repr`.
    pub(super) fn text_of(&mut self, value: &Val, is_repr: bool) -> Result<String> {
        let mut text = String::new();
        self.append_text(&mut text, value, is_repr, 0).map(|()| text)
    }

    fn append_text(&mut self, text: &mut String, value: &Val, is_repr: bool, depth: usize) -> Result<()> {
        if depth > MAX_ARG_DEPTH {
            bail!(TooLarge, "lists and tuples nest past the limit of {MAX_ARG_DEPTH}");
        }
        self.check_text(text.len())?;
        let (brackets, items) = match value {
            Val::List(_) => (["[", "]"], self.collect(value.clone())?),
            Val::Tuple(tuple) => {
                (["(", if tuple.items.len() == 1 { ",)" } else { ")" }], self.collect(value.clone())?)
            }
            Val::Dict(_) => (["{", "}"], self.collect(value.clone())?),
            _ => return self.single_text(value, is_repr).map(|own| *text += &own),
        };
        *text += brackets[0];
        for (at, item) in items.iter().enumerate() {
            *text += if at > 0 { ", " } else { "" };
            self.append_text(text, item, true, depth + 1)?;
            if let Val::Dict(dict) = value {
                let entry = dict.borrow().values.borrow()[at].clone();
                *text += ": ";
                self.append_text(text, &entry, true, depth + 1)?;
            }
        }
        *text += brackets[1];
        Ok(())
    }

    fn single_text(&mut self, value: &Val, is_repr: bool) -> Result<String> {
        let dtype = match value {
            Val::Scalar(dtype, _) => Some(*dtype),
            Val::Array(x) if x.access == Access::Scalar => Some(x.dtype()),
            _ => None,
        };
        let known = self.known(value.clone())?;
        if let Val::Scalar(dtype, element) = known
            && let Some(unit) = dtype.unit()
        {
            return Ok(time_text(element as i64, dtype.kind(), unit, is_repr));
        }
        let number = known.known_number().and_then(|number| number_text(number, dtype));
        Ok(match (value, number, dtype.filter(|_| is_repr)) {
            (_, Some(number), None) => number,
            (_, Some(number), Some(dtype)) if dtype.kind() == Kind::Bool => format!("np.{number}_"),
            (_, Some(number), Some(dtype)) => format!("np.{dtype}({})", number.trim_matches(['(', ')'])),
            (Val::Str(text), ..) if is_repr => quoted(&text.text),
            (Val::Str(text), ..) => text.text.to_string(),
            (Val::DType(dtype), ..) if is_repr && dtype.is_time() => {
                format!("dtype('<{}')", dtype.type_code().unwrap_or_default())
            }
            (Val::DType(dtype), ..) if is_repr => format!("dtype('{dtype}')"),
            (Val::DType(dtype), ..) => dtype.to_string(),
            (Val::None, ..) => "None".into(),
            _ => bail!(
                UnsupportedDtype,
                "{value} cannot be made a string; print an array by itself, or use its .tolist()"
            ),
        })
    }
}
