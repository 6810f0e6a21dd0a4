//! The names and attributes that are stored with an array.

use std::sync::Arc;

use arrayd_mounts::Details;
use arrayd_tensor::{ByteCount, Result, Tuple, bail, error};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// The most bytes in the labels of one stored array.
const MOST_TEXT: usize = 1 << 20;

/// What a save says of an array, besides its elements. A stored array's attributes never change its values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Labels {
    /// The names of its axes.
    pub dims: Option<Vec<String>>,
    /// The text of a JSON object.
    pub attrs: Option<String>,
    /// The same for the group that it is in.
    pub group_attrs: Option<String>,
}

impl Labels {
    /// The labels for an array of this `shape`, unless there are none.
    pub fn checked(self, shape: &[usize]) -> Result<Option<Arc<Self>>> {
        self.check_len()?;
        if let Some(dims) = self.dims.as_ref().filter(|dims| dims.len() != shape.len()) {
            bail!(InvalidArgument, "dims has {} names, but the shape is {}", dims.len(), Tuple(shape));
        }
        for (name, text) in [("attrs", &self.attrs), ("group_attrs", &self.group_attrs)] {
            let refusal = |cause: String| {
                error!(InvalidArgument, "{name} must be a JSON object, or the text of one{cause}")
            };
            let Some(text) = text else { continue };
            let value: &RawValue =
                serde_json::from_str(text).map_err(|cause| refusal(format!(": {cause}")))?;
            if !value.get().starts_with('{') {
                return Err(refusal(String::new()));
            }
        }
        Ok((self != Self::default()).then(|| self.into()))
    }

    /// These labels, with those of `old` for each kind that they lack.
    pub(crate) fn or(&self, old: &Self) -> Result<Self> {
        let merged = Self {
            dims: self.dims.as_ref().or(old.dims.as_ref()).cloned(),
            attrs: self.attrs.as_ref().or(old.attrs.as_ref()).cloned(),
            group_attrs: self.group_attrs.as_ref().or(old.group_attrs.as_ref()).cloned(),
        };
        merged.check_len().map(|()| merged)
    }

    fn check_len(&self) -> Result<()> {
        if self.text_len() > MOST_TEXT {
            bail!(
                TooLarge,
                "dims and attrs are past the limit of {} for a stored array",
                ByteCount(MOST_TEXT)
            );
        }
        Ok(())
    }

    /// The bytes that they take.
    pub fn text_len(&self) -> usize {
        let texts = self.dims.iter().flatten().chain(&self.attrs).chain(&self.group_attrs);
        texts.map(|text| size_of::<String>() + text.len()).sum()
    }

    pub(crate) fn details(&self) -> Details {
        let dims = self.dims.as_ref().map(|dims| dims.iter().cloned().map(Some).collect());
        Details {
            dims,
            chunks: None,
            attrs: self.attrs.clone().unwrap_or_else(|| "{}".into()),
            coords: Vec::new(),
        }
    }
}

/// The names in the attribute `coordinates` of the JSON object `attrs`.
pub(crate) fn coordinate_names(attrs: &str) -> Vec<String> {
    #[derive(Deserialize)]
    struct Attrs {
        coordinates: String,
    }
    let names = serde_json::from_str(attrs).map(|Attrs { coordinates }| coordinates).unwrap_or_default();
    names.split_whitespace().map(String::from).collect()
}
