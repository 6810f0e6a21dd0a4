//! Reads chosen elements of an XML document into a tree.

use arrayd_memory::Charge;
use arrayd_tensor::Result;
use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

use crate::Input;

/// Elements below this depth are left out, which bounds the recursion when the tree is dropped.
const DEEPEST: usize = 8;

/// An element, without the prefix of its namespace.
#[derive(Default)]
pub struct Element {
    pub name: String,
    attributes: Vec<(String, String)>,
    pub text: String,
    pub children: Vec<Element>,
}

impl Element {
    pub fn get(&self, attribute: &str) -> Option<&str> {
        self.attributes.iter().find(|(name, _)| name == attribute).map(|(_, value)| value.as_str())
    }

    /// Its children of this name.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &Element> {
        self.children.iter().filter(move |child| child.name == name)
    }

    fn new(start: &BytesStart) -> Option<Self> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut attributes = Vec::new();
        for attribute in start.attributes().with_checks(false) {
            let attribute = attribute.ok()?;
            attributes
                .push((text(attribute.key.as_ref()), unescape(&text(&attribute.value)).ok()?.into_owned()));
        }
        Some(Self { name: text(start.local_name().as_ref()), attributes, ..Self::default() })
    }
}

/// The root of `xml` with the descendants whose names are `wanted`, and the charge for them. It is `None` if the document
/// is not well formed.
pub fn parse(xml: &str, wanted: fn(&str) -> bool, input: &Input) -> Result<Option<(Element, Charge)>> {
    if xml.bytes().any(|byte| byte < b' ' && !byte.is_ascii_whitespace()) {
        return Ok(None);
    }
    // The reader lists the open tags, which may be all of them.
    let mut charge = input.memory.charge(8 * xml.len())?;
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let (mut open, mut skipped) = (Vec::<Element>::new(), 0);
    loop {
        input.cancel.check()?;
        match reader.read_event() {
            Ok(Event::Start(start)) => {
                let held = charge.bytes();
                let attributes = start.iter().filter(|&&byte| byte == b'=').count();
                charge.resize(held + (attributes + 3) * 2 * size_of::<Element>())?;
                let Some(element) = Element::new(&start) else { return Ok(None) };
                if skipped == 0 && open.len() < DEEPEST && (open.is_empty() || wanted(&element.name)) {
                    open.push(element);
                } else {
                    skipped += 1;
                    charge.resize(held)?;
                }
            }
            Ok(Event::End(_)) if skipped > 0 => skipped -= 1,
            Ok(Event::End(_)) => match (open.pop(), open.last_mut()) {
                (Some(element), Some(parent)) => parent.children.push(element),
                (root, _) => return Ok(root.map(|root| (root, charge))),
            },
            Ok(Event::Text(text)) if skipped == 0 => {
                open.last_mut()
                    .into_iter()
                    .for_each(|element| element.text += &String::from_utf8_lossy(&text));
            }
            Ok(Event::Eof) | Err(_) => return Ok(None),
            Ok(_) => {}
        }
    }
}
