//! The macro's input: `"path" [, kernel [as function] [(parameter = literal, ...)]] [, option = literal]...`.

use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Error, Ident, Lit, LitBool, LitInt, LitStr, Result, Token, token};
use warploom_compiler::Options;

pub struct Request {
    pub path: LitStr,
    pub kernel: Option<String>,
    pub function: Option<Ident>,
    /// Types and constants, by parameter.
    pub given: Vec<(String, String)>,
    pub options: Options,
    pub debug: bool,
    pub programmatic: bool,
    pub cooperative: bool,
}

impl Parse for Request {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let (kernel, function, given, options, debug, programmatic, cooperative) = Default::default();
        let mut request =
            Self { path: input.parse()?, kernel, function, given, options, debug, programmatic, cooperative };
        while !input.is_empty() && input.parse::<Token![,]>().map(|_| !input.is_empty())? {
            let name = Ident::parse_any(input)?;
            if input.parse::<Option<Token![=]>>()?.is_some() {
                request.option(&name, input)?;
            } else if request.kernel.replace(name.unraw().to_string()).is_some() {
                return Err(Error::new(name.span(), "one `include_kernel!` takes one kernel"));
            } else {
                request.signature(input)?;
            }
        }
        Ok(request)
    }
}

impl Request {
    fn signature(&mut self, input: ParseStream<'_>) -> Result<()> {
        self.function = input.parse::<Option<Token![as]>>()?.map(|_| input.parse()).transpose()?;
        if input.peek(token::Paren) {
            let inside;
            syn::parenthesized!(inside in input);
            self.given.extend(Punctuated::<_, Token![,]>::parse_terminated_with(&inside, assignment)?);
        }
        Ok(())
    }

    fn option(&mut self, name: &Ident, input: ParseStream<'_>) -> Result<()> {
        let flag = || input.parse::<LitBool>().map(|flag| flag.value);
        let number = |least: u32, most: u32| {
            let literal: LitInt = input.parse()?;
            let value = Some(literal.base10_parse()?).filter(|value| (least..=most).contains(value));
            value.ok_or_else(|| Error::new(literal.span(), format!("`{name}` must be from {least} to {most}")))
        };
        match &*name.to_string() {
            "num_warps" => self.options.num_warps = number(1, 32)?,
            "num_stages" => self.options.num_stages = number(1, u32::MAX)?,
            "cluster" => self.options.cluster = number(1, 8)?,
            "max_registers" => self.options.max_registers = Some(number(16, 255)?),
            "fuse_multiply_add" => self.options.fuse_multiply_add = flag()?,
            "debug" => self.debug = flag()?,
            "programmatic" => self.programmatic = flag()?,
            "cooperative" => self.cooperative = flag()?,
            "target" => {
                let target: LitStr = input.parse()?;
                self.options.target =
                    target.value().parse().map_err(|problem: String| Error::new(target.span(), problem))?;
            }
            _ => {
                let advice = "options are the fields of `Options`, and `target`; a parameter goes in `kernel(...)`";
                return Err(Error::new(name.span(), format!("there is no option `{name}`: {advice}")));
            }
        }
        Ok(())
    }
}

fn assignment(input: ParseStream<'_>) -> Result<(String, String)> {
    let name = Ident::parse_any(input)?.unraw().to_string();
    input.parse::<Token![=]>()?;
    let text = match input.parse()? {
        Lit::Str(text) => text.value(),
        Lit::Int(number) => number.base10_digits().into(),
        Lit::Float(number) => number.base10_digits().into(),
        Lit::Bool(flag) => flag.value.to_string(),
        other => return Err(Error::new(other.span(), "expected a number, a bool or a string such as \"*fp32\"")),
    };
    Ok((name, text))
}
