//! What a descriptor stands for.

use arrayd_proto::flight::FlightDescriptor;
use arrayd_proto::flight::flight_descriptor::DescriptorType;
use arrayd_tensor::{Result, bail};
use bytes::Bytes;

/// Well past the longest name, so that the store refuses a name that is merely too long in its own words.
const MAX_NAME: usize = 16 << 10;

/// A stored array or a request.
pub enum Subject {
    /// The array's name.
    Path(String),
    /// The request as JSON.
    Command(Bytes),
}

impl Subject {
    /// Reads `descriptor`.
    pub fn of(descriptor: FlightDescriptor) -> Result<Self> {
        match descriptor.r#type() {
            DescriptorType::Path => {
                check_len(descriptor.path.iter().map(String::len).sum())?;
                Ok(Self::Path(descriptor.path.join("/")))
            }
            DescriptorType::Cmd => Ok(Self::Command(descriptor.cmd)),
            DescriptorType::Unknown => bail!(InvalidArgument, "a descriptor must be a path or a command"),
        }
    }

    /// The descriptor that stands for this.
    pub fn descriptor(self) -> FlightDescriptor {
        let (kind, cmd, path) = match self {
            Self::Path(name) => {
                (DescriptorType::Path, Bytes::new(), name.split('/').map(Into::into).collect())
            }
            Self::Command(json) => (DescriptorType::Cmd, json, Vec::new()),
        };
        FlightDescriptor { r#type: kind.into(), cmd, path }
    }
}

/// A name, or the start of one, that Flight carries as bytes.
pub fn name(bytes: &[u8]) -> Result<&str> {
    check_len(bytes.len())?;
    let Ok(name) = str::from_utf8(bytes) else { bail!(InvalidArgument, "a name must be UTF-8") };
    Ok(name)
}

fn check_len(len: usize) -> Result<()> {
    if len > MAX_NAME {
        bail!(InvalidArgument, "a name of {len} bytes is too long");
    }
    Ok(())
}
