//! What the server and its child say to each other, over a socket that is the child's standard input.
//!
//! 1. The child sends [`READY`], once it is sure to die with the server.
//! 2. The server sends a [`Job`].
//! 3. For each line or matrix, the server sends the inputs in C order. The child answers with a [`Status`], and
//!    then the results or the error's message.
//!
//! Both are the same program on the same machine, so numbers are native words.

use arrayd_graph::Factor;
use arrayd_routines::fourier::Transform;
use arrayd_tensor::{Code, Error};

use crate::factorisation::Factorisation;

/// The only argument of a child.
pub(super) const ARGUMENT: &str = "--run-routine";

pub(super) const READY: [u8; 1] = *b"R";

/// What a child computes for each line or matrix.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Job {
    Factor(Factorisation),
    Fourier(Transform),
}

pub(super) type EncodedJob = [usize; 7];

impl Job {
    pub(super) fn encode(self) -> EncodedJob {
        match self {
            Self::Fourier(Transform { len, inverse, real, double }) => {
                [0, len, inverse.into(), real.into(), double.into(), 0, 0]
            }
            Self::Factor(Factorisation { factor, complex, rows, columns, result_bytes }) => {
                let [tag, first, second] = match factor {
                    Factor::Solve => [1, 0, 0],
                    Factor::Determinant => [2, 0, 0],
                    Factor::Cholesky => [3, 0, 0],
                    Factor::Qr { q_columns } => [4, q_columns, 0],
                    Factor::Svd { vectors, full } => [5, vectors.into(), full.into()],
                    Factor::Eigh { vectors } => [6, vectors.into(), 0],
                    Factor::Eig { vectors } => [7, vectors.into(), 0],
                };
                [tag, first, second, complex.into(), rows, columns, result_bytes]
            }
        }
    }

    pub(super) fn decode(words: EncodedJob) -> Option<Self> {
        if let [0, len, inverse, real, double, ..] = words {
            return Some(Self::Fourier(Transform {
                len,
                inverse: inverse != 0,
                real: real != 0,
                double: double != 0,
            }));
        }
        let [tag, first, second, complex, rows, columns, result_bytes] = words;
        let factor = match tag {
            1 => Factor::Solve,
            2 => Factor::Determinant,
            3 => Factor::Cholesky,
            4 => Factor::Qr { q_columns: first },
            5 => Factor::Svd { vectors: first != 0, full: second != 0 },
            6 => Factor::Eigh { vectors: first != 0 },
            7 => Factor::Eig { vectors: first != 0 },
            _ => return None,
        };
        Some(Self::Factor(Factorisation { factor, complex: complex != 0, rows, columns, result_bytes }))
    }
}

/// The position of an error's code in [`Code::ALL`] and the length of its message, or else [`SUCCESS`].
pub(super) type Status = [usize; 2];

pub(super) const SUCCESS: Status = [usize::MAX, 0];

pub(super) fn status_of(error: &Error) -> Status {
    let position = Code::ALL.iter().position(|&code| code == error.code());
    [position.expect("every code is listed"), error.message().len()]
}
