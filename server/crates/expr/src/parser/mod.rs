//! Builds the syntax tree from tokens, looking one token ahead.

mod atom;
mod definition;
mod expression;
mod statement;

use arrayd_tensor::{Cancel, Error, Position, Result, error};

use crate::lexer::{Lexer, Token};
use crate::syntax::{Block, Expr};

/// The deepest that blocks, lambdas and expressions in brackets may nest, all together. Only those make the parser and
/// the compiler recurse, so this bounds their stacks.
const MAX_DEPTH: usize = 256;

/// A lexer, and the token that comes next.
pub struct Parser<'a> {
    lexer: Lexer<'a>,
    token: Token<'a>,
    position: Position,
    depth: usize,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, cancel: &Cancel) -> Result<Self> {
        Self::at(text, Position { line: 1, column: 1 }, 0, cancel)
    }

    fn at(text: &'a str, start: Position, depth: usize, cancel: &Cancel) -> Result<Self> {
        let mut lexer = Lexer::new(text, start, cancel)?;
        let (token, position) = lexer.next()?;
        Ok(Self { lexer, token, position, depth })
    }

    /// Reads the whole text as statements.
    pub fn program(mut self) -> Result<Block<'a>> {
        if self.is_done() {
            return Err(invalid!(self.position, "the program is empty"));
        }
        self.statements()
    }

    fn is_done(&self) -> bool {
        self.token == Token::End
    }

    /// Runs a rule that may come back to itself.
    fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            let error = error!(TooLarge, "blocks and expressions nest past the limit of {MAX_DEPTH}");
            return Err(error.at(self.position));
        }
        self.depth += 1;
        let parsed = rule(self);
        self.depth -= 1;
        parsed
    }

    /// Reads the whole text as an expression, or a tuple without brackets.
    pub fn lone_expression(mut self) -> Result<Expr<'a>> {
        let expr = self.commas(Self::expression)?;
        self.end().map(|()| expr)
    }

    /// Reads the whole text as what stands between the brackets of a subscript.
    pub fn lone_subscript(mut self) -> Result<Expr<'a>> {
        let key = self.keys()?;
        self.end().map(|()| key)
    }

    fn end(&mut self) -> Result<()> {
        if self.token == Token::Newline {
            self.advance()?;
        }
        if self.is_done() { Ok(()) } else { Err(self.expected("`,` or the end of the text")) }
    }

    /// Takes the next token.
    fn advance(&mut self) -> Result<Token<'a>> {
        let (token, position) = self.lexer.next()?;
        self.position = position;
        Ok(std::mem::replace(&mut self.token, token))
    }

    /// The next token if it is a symbol, and otherwise the empty string.
    fn symbol(&self) -> &'static str {
        if let Token::Symbol(symbol) = self.token { symbol } else { "" }
    }

    fn eat(&mut self, symbol: &str) -> Result<bool> {
        let found = self.symbol() == symbol;
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol)? { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    fn name(&mut self) -> Result<&'a str> {
        let Token::Name(name) = self.token else { return Err(self.expected("a name")) };
        self.advance().map(|_| name)
    }

    /// Reads what `item` reads, once or several times with `separator` between.
    fn separated<T>(
        &mut self,
        separator: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator)? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn close(&mut self, bracket: &str) -> Result<()> {
        if self.eat(bracket)? { Ok(()) } else { Err(self.expected(&format!("`,` or `{bracket}`"))) }
    }

    fn expected(&self, wanted: &str) -> Error {
        invalid!(self.position, "expected {wanted}, found {}", self.token)
    }
}

/// Shrinks `items` to fit. In a long program with many short lists, spare capacity would be most of the tree.
fn fitted<T>(mut items: Vec<T>) -> Vec<T> {
    items.shrink_to_fit();
    items
}
