//! Splits PTX text into words, strings and punctuation, and reads its literals.

use crate::Operand;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A name, directive, number or whole opcode with its suffixes, such as `ld.shared::cta.b32`.
    Word(&'a str),
    /// The text between quotes, with its escapes intact.
    String(&'a str),
    Punct(char),
    End,
}

#[derive(Clone)]
pub(super) struct Lexer<'a> {
    rest: &'a str,
    pub token: Token<'a>,
    /// The line of `token`, from 1.
    pub line: u32,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Lexer<'a> {
        let mut lexer = Lexer { rest: text, token: Token::End, line: 1 };
        lexer.advance();
        lexer
    }

    /// Moves on and returns the token that was current.
    pub fn advance(&mut self) -> Token<'a> {
        self.skip_blanks();
        let (token, len) = match self.rest.chars().next() {
            None => (Token::End, 0),
            Some('"') => match self.rest[1..].find(['"', '\n']).filter(|&end| self.rest[1 + end..].starts_with('"')) {
                Some(end) => (Token::String(&self.rest[1..1 + end]), end + 2),
                None => (Token::Punct('"'), 1),
            },
            Some(first) => match word_len(self.rest.as_bytes()) {
                0 => (Token::Punct(first), first.len_utf8()),
                len => (Token::Word(&self.rest[..len]), len),
            },
        };
        self.rest = &self.rest[len..];
        std::mem::replace(&mut self.token, token)
    }

    fn skip_blanks(&mut self) {
        loop {
            let len = match self.rest.as_bytes() {
                [b' ' | b'\t' | b'\r' | b'\n', ..] => 1,
                [b'/', b'/', ..] => self.rest.find('\n').unwrap_or(self.rest.len()),
                [b'/', b'*', ..] => self.rest[2..].find("*/").map_or(self.rest.len(), |end| end + 4),
                _ => return,
            };
            let (skipped, rest) = self.rest.split_at(len);
            self.line = self.line.saturating_add(skipped.bytes().filter(|&byte| byte == b'\n').count() as u32);
            self.rest = rest;
        }
    }
}

fn word_len(bytes: &[u8]) -> usize {
    let mut len = 0;
    loop {
        len += match bytes[len..] {
            [b':', b':', ..] if len > 0 => 2,
            [byte, ..] if byte.is_ascii_alphanumeric() || b"_$%.".contains(&byte) => 1,
            [b'+' | b'-', ..] if ends_in_exponent(&bytes[..len]) => 1,
            _ => return len,
        };
    }
}

/// Whether the text is a decimal number up to its `e`, so that a sign continues it.
fn ends_in_exponent(word: &[u8]) -> bool {
    matches!(word, [b'0'..=b'9', digits @ .., b'e' | b'E'] if digits.iter().all(|&b| b.is_ascii_digit() || b == b'.'))
}

/// The value of an unsigned literal.
pub(super) fn literal(word: &str) -> Option<Operand> {
    let integer = |digits: &str, radix| {
        u64::from_str_radix(digits.trim_end_matches('U'), radix).ok().map(|value| Operand::Int(value as i64))
    };
    match word.as_bytes() {
        [b'0', b'f' | b'F', ..] => u32::from_str_radix(&word[2..], 16).ok().map(Operand::F32),
        [b'0', b'd' | b'D', ..] => u64::from_str_radix(&word[2..], 16).ok().map(Operand::F64),
        [b'0', b'x' | b'X', ..] => integer(&word[2..], 16),
        [b'0', b'b' | b'B', ..] => integer(&word[2..], 2),
        [b'0'..=b'9', ..] if word.contains(['.', 'e', 'E']) => word.parse::<f64>().ok().map(Operand::from),
        [b'0', ..] => integer(word, 8),
        [b'1'..=b'9', ..] => integer(word, 10),
        _ => None,
    }
}

/// Undoes a string's escapes: three octal digits, or a backslash before the character meant.
pub(super) fn unescape(text: &str) -> String {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    loop {
        let (byte, len) = match *rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4),
            [b'\\', byte, ..] => (byte, 2),
            [byte, ..] => (byte, 1),
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
        };
        bytes.push(byte);
        rest = &rest[len..];
    }
}
