//! Published programs: publishing, listing, describing and dropping them. [`Request::call`](crate::Request::call)
//! runs one.

use arrayd_proto::v1;
use arrayd_proto::v1::argument::Kind;
use ndarray::arr0;

use crate::download::lengths;
use crate::{Client, DType, Definition, Error, Result, Tensor};

/// One version of a published program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Program {
    /// Its name.
    pub name: String,
    /// This version's number, from 1.
    pub version: u64,
    /// The numbers of all its versions, in rising order.
    pub versions: Vec<u64>,
    /// What it does.
    pub summary: String,
    /// What a caller gives it, in order.
    pub inputs: Vec<Parameter>,
    /// What it returns, as far as that is known. A listing gives the names alone.
    pub outputs: Vec<Parameter>,
    /// Its text, except in a listing and for a token that may only call it.
    pub expr: Option<String>,
}

/// An input or an output of a [`Program`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name.
    pub name: String,
    /// The type of its elements, if that is fixed.
    pub dtype: Option<DType>,
    /// If its rank is fixed, the length of each axis, or `None` for any length.
    pub shape: Option<Vec<Option<usize>>>,
    /// The value of an input that a call leaves out.
    pub default: Option<Tensor>,
}

impl Client {
    /// Publishes `definition` as the next version of `name`.
    pub async fn publish(&self, name: &str, definition: Definition) -> Result<Program> {
        let request = definition.into_message(name)?;
        read_program(self.call(request, |request| async { self.programs().publish(request).await }).await?)
    }

    /// The newest version of each program whose name starts with `prefix`, in the order of their names.
    pub async fn list_programs(&self, prefix: &str) -> Result<Vec<Program>> {
        let (mut programs, mut next) = (Vec::new(), Some(String::new()));
        while let Some(after) = next {
            let request = v1::ListProgramsRequest { prefix: prefix.to_owned(), after };
            let page = self.call(request, |request| async { self.programs().list(request).await }).await?;
            for program in page.programs {
                programs.push(read_program(program)?);
            }
            next = page.next;
        }
        Ok(programs)
    }

    /// Describes this version of a program, or with `None` its newest.
    pub async fn describe_program(&self, name: &str, version: Option<u64>) -> Result<Program> {
        let request = v1::DescribeProgramRequest { name: name.to_owned(), version };
        read_program(self.call(request, |request| async { self.programs().describe(request).await }).await?)
    }

    /// Drops this version of a program, or with `None` all of them.
    pub async fn delete_program(&self, name: &str, version: Option<u64>) -> Result<()> {
        let request = v1::DeleteProgramRequest { name: name.to_owned(), version };
        self.call(request, |request| async { self.programs().delete(request).await }).await.map(drop)
    }
}

fn read_program(
    v1::Program { name, version, versions, summary, inputs, outputs, expr }: v1::Program,
) -> Result<Program> {
    let inputs = inputs.into_iter().map(read_input).collect::<Result<_>>()?;
    let outputs = outputs.into_iter().map(read_output).collect::<Result<_>>()?;
    Ok(Program { name, version, versions, summary, inputs, outputs, expr })
}

fn read_input(v1::ProgramInput { name, dtype, shape, default }: v1::ProgramInput) -> Result<Parameter> {
    let output = v1::PlannedOutput { name, dtype: (!dtype.is_empty()).then_some(dtype), shape };
    Ok(Parameter { default: default.map(read_default).transpose()?, ..read_output(output)? })
}

fn read_output(v1::PlannedOutput { name, dtype, shape }: v1::PlannedOutput) -> Result<Parameter> {
    let dtype = dtype.map(|dtype| dtype.parse()).transpose()?;
    let shape = shape.map(|shape| shape.lengths.into_iter().map(|len| len.try_into().ok()).collect());
    Ok(Parameter { name, dtype, shape, default: None })
}

fn read_default(default: v1::Argument) -> Result<Tensor> {
    Ok(match default.kind {
        Some(Kind::Bool(value)) => arr0(value).into(),
        Some(Kind::Int(value)) => arr0(value).into(),
        Some(Kind::Uint(value)) => arr0(value).into(),
        Some(Kind::Float(value)) => arr0(value).into(),
        Some(Kind::Complex(value)) => arr0(num_complex::Complex::new(value.real, value.imag)).into(),
        Some(Kind::Tensor(tensor)) => {
            Tensor::from_bytes(tensor.dtype.parse()?, &lengths(&tensor.shape)?, &tensor.data)?
        }
        _ => return Err(Error::bad_reply("has a default that is neither a number nor a tensor")),
    })
}
