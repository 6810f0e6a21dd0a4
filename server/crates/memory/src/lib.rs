//! The server's memory: one budget, an account in it for each request, and a pool of freed blocks.
//!
//! Memory is charged before it is allocated. A request may reserve bytes ahead, and a charge within its
//! reservation never fails. Pooled blocks and idle cached buffers fill whatever is left, and give way to any charge.
//!
//! ```
//! use arrayd_memory::Memory;
//!
//! let budget = Memory::new(8 << 20);
//! let (first, second) = (budget.for_request(0), budget.for_request(0));
//! assert!(first.try_reserve(6 << 20, 0));
//! assert!(second.alloc(4 << 20).is_err());
//! assert!(first.alloc(6 << 20).is_ok());
//! ```

mod account;
mod budget;
mod faults;
mod memory;
mod pool;

pub use arrayd_tensor::Charge;
pub use budget::Reclaim;
pub use faults::{Fault, Faults};
pub use memory::{IdleCharge, Memory};
