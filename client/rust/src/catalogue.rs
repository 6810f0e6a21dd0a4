//! The ops that a server offers.

use arrayd_proto::v1;

use crate::{Client, Error, Result};

/// An op that programs can call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Op {
    /// Its name.
    pub name: String,
    /// Other names that call it.
    pub aliases: Vec<String>,
    /// The group of related ops that it belongs to.
    pub family: String,
    /// What it does.
    pub summary: String,
    /// Its parameters, in order.
    pub params: Vec<Param>,
    /// A program that uses it.
    pub example: String,
}

/// A parameter of an [`Op`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Param {
    /// Its name.
    pub name: String,
    /// Other keywords that set it.
    pub aliases: Vec<String>,
    /// Its default as Python source text, if it has one.
    pub default: Option<String>,
    /// Whether it can only be given by name.
    pub keyword_only: bool,
    /// Whether it takes all the remaining positional arguments.
    pub variadic: bool,
}

impl Client {
    /// Every op, family by family.
    pub async fn ops(&self) -> Result<Vec<Op>> {
        self.list_ops("").await
    }

    /// The op with this name or alias.
    pub async fn op(&self, name: &str) -> Result<Op> {
        let is_named = |op: &Op| op.name == name || op.aliases.iter().any(|alias| alias == name);
        let unknown = || Error::new(crate::ErrorCode::InvalidArgument, format!("unknown op {name:?}"));
        self.list_ops(name).await?.into_iter().find(is_named).ok_or_else(unknown)
    }

    async fn list_ops(&self, name: &str) -> Result<Vec<Op>> {
        let request = v1::ListOpsRequest { name: name.to_owned() };
        let reply = self.call(request, |request| async { self.compute().list_ops(request).await }).await?;
        Ok(reply.ops.into_iter().map(read_op).collect())
    }
}

fn read_op(v1::Op { name, aliases, family, summary, params, example }: v1::Op) -> Op {
    Op { name, aliases, family, summary, params: params.into_iter().map(read_param).collect(), example }
}

fn read_param(v1::Param { name, aliases, default, keyword_only, variadic }: v1::Param) -> Param {
    Param { name, aliases, default, keyword_only, variadic }
}
