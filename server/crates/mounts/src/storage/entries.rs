//! What a folder holds.

use arrayd_memory::Charge;
use arrayd_tensor::Result;

use super::VersionToken;

/// What is directly inside a folder.
pub struct Entries {
    /// The device and inode of a local folder.
    pub identity: Option<(u64, u64)>,
    pub entries: Vec<Entry>,
    pub charge: Charge,
}

pub struct Entry {
    pub name: String,
    pub is_folder: bool,
    pub is_link: bool,
    /// The version token of a file, if the listing gives that.
    pub token: Option<VersionToken>,
}

impl Entries {
    pub(super) fn push(
        &mut self,
        name: &str,
        is_folder: bool,
        is_link: bool,
        token: Option<VersionToken>,
    ) -> Result<()> {
        self.charge.resize(self.charge.bytes() + 2 * size_of::<Entry>() + name.len())?;
        self.entries.push(Entry { name: name.into(), is_folder, is_link, token });
        Ok(())
    }
}

/// What exists at a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occupant {
    Nothing,
    File,
    EmptyFolder,
    Folder,
}
