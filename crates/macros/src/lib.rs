//! `include_kernel!`, which the `warploom` crate exports and documents.

mod check;
mod function;
mod request;

use proc_macro::TokenStream;

use self::request::Request;

#[proc_macro]
pub fn include_kernel(input: TokenStream) -> TokenStream {
    expand(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

fn expand(input: proc_macro2::TokenStream) -> syn::Result<proc_macro2::TokenStream> {
    let request: Request = syn::parse2(input)?;
    let refuse = |report: String| syn::Error::new(request.path.span(), report.trim_start_matches("error: "));
    Ok(function::write(&request, &check::check(&request).map_err(refuse)?))
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn a_mistake_fails_the_build_at_its_own_line() {
        for (request, expected) in [
            (r#"mismatched(x = "*i32")"#, ["mistakes.py:7:", "tl.arange(0, 8)"]),
            ("misspelled", ["mistakes.py:12:", "stor"]),
            (r#"too_large(x = "*fp16")"#, ["mistakes.py:", "shared memory"]),
            (r#"mismatched(y = "*i32")"#, ["mistakes.py:6:", "has no parameter `y`"]),
            ("missing", ["has no kernel `missing`", "mismatched, misspelled"]),
            ("mismatched, warps = 4", ["there is no option `warps`", "`Options`"]),
        ] {
            let message = expand(format!(r#""src/mistakes.py", {request}"#).parse().unwrap()).unwrap_err().to_string();
            assert!(expected.iter().all(|part| message.contains(part)), "{message}");
        }
    }
}
