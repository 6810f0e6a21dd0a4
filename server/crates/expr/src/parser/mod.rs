//! Builds the syntax tree from tokens, looking one token ahead.

mod expression;
mod statement;

use arrayd_tensor::{Cancel, Error, Position, Result};

use crate::lexer::{Lexer, Token};
use crate::syntax::{Expr, Statement};

/// A lexer, and the token that comes next.
pub struct Parser<'a> {
    lexer: Lexer<'a>,
    token: Token<'a>,
    position: Position,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, cancel: &Cancel) -> Result<Self> {
        let mut lexer = Lexer::new(text, cancel)?;
        let (token, position) = lexer.next()?;
        Ok(Self { lexer, token, position })
    }

    /// Reads a statement and what ends it. A program has at least one.
    pub fn next_statement(&mut self) -> Result<Statement<'a>> {
        if self.is_done() {
            return Err(invalid!(self.position, "the program is empty"));
        }
        let statement = self.statement()?;
        let separated = self.eat(";")?;
        match self.token {
            Token::Newline | Token::End => self.advance().map(|_| statement),
            _ if separated => Ok(statement),
            _ => Err(self.expected("an operator or the end of the statement")),
        }
    }

    /// Whether all of the text has been read.
    pub fn is_done(&self) -> bool {
        self.token == Token::End
    }

    /// Reads the whole text as an expression, or a tuple without brackets.
    pub fn lone_expression(mut self) -> Result<Expr<'a>> {
        let expr = self.commas(Self::expression)?;
        self.end().map(|()| expr)
    }

    /// Reads the whole text as what stands between the brackets of a subscript.
    pub fn lone_subscript(mut self) -> Result<Expr<'a>> {
        let key = self.commas(Self::key)?;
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

    fn close(&mut self, bracket: &str) -> Result<()> {
        if self.eat(bracket)? { Ok(()) } else { Err(self.expected(&format!("`,` or `{bracket}`"))) }
    }

    fn expected(&self, wanted: &str) -> Error {
        invalid!(self.position, "expected {wanted}, found {}", self.token)
    }
}
