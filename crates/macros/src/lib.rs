//! `include_kernel!`, which the `warploom` crate exports and documents.

mod check;
mod function;
mod request;

use proc_macro::TokenStream;

use self::request::Request;

#[proc_macro]
pub fn include_kernel(input: TokenStream) -> TokenStream {
    let request = syn::parse_macro_input!(input as Request);
    match check::check(&request) {
        Ok(checked) => function::write(&request, &checked).into(),
        Err(report) => {
            let message = report.strip_prefix("error: ").unwrap_or(&report);
            syn::Error::new(request.path.span(), message).into_compile_error().into()
        }
    }
}
