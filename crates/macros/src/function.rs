//! Writes the launch function.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote};
use warploom_front::Declared;
use warploom_ir::{DType, Elem};

use crate::check::Checked;
use crate::request::Request;

pub fn write(request: &Request, Checked { shown, file, definition, declared }: &Checked) -> TokenStream {
    let kernel = definition.name();
    let function = request.function.clone().unwrap_or_else(|| identifier(kernel, Span::call_site()));
    let (mut names, mut parameters, mut args) = (vec!["grid".to_owned(), "stream".to_owned()], Vec::new(), Vec::new());
    for (parameter, declared) in definition.parameters().iter().zip(declared) {
        // In capitals, a parameter would be a pattern that matches any constant of that name.
        let mut name = parameter.name.to_lowercase();
        while names.contains(&name) {
            name.push('_');
        }
        let ident = identifier(&name, Span::mixed_site());
        if let Some((ty, arg)) = typed(&ident, declared.as_ref()) {
            names.push(name);
            parameters.push(quote!(#ident: #ty));
            args.push(arg);
        }
    }
    let (grid_type, threads) = match definition.is_thread_level() {
        true => (quote!(::warploom::Threads<'_>), quote!(grid)),
        false => (quote!([u32; 3]), quote!(::warploom::Threads::Programs(grid))),
    };
    let given = request.given.iter().map(|(name, text)| quote!((#name, #text)));
    let Request { debug, programmatic, cooperative, .. } = request;
    let warploom_compiler::Options { num_warps, num_stages, cluster, fuse_multiply_add, .. } = request.options;
    let max_registers = request.options.max_registers.into_iter();
    let summary = format!("Launches the kernel `{kernel}`.");
    quote! {
        #[doc = #summary]
        ///
        /// # Safety
        ///
        /// As for `warploom::Kernel::launch`.
        #[allow(non_snake_case, clippy::too_many_arguments, clippy::extra_unused_lifetimes)]
        pub unsafe fn #function<'a>(
            grid: #grid_type,
            #(#parameters,)*
            stream: impl Into<::warploom::Stream>,
        ) -> ::core::result::Result<(), ::warploom::Error> {
            // Including the text also makes cargo build again when the file changes.
            static KERNEL: ::warploom::binding::Included =
                ::warploom::binding::Included::new(#shown, ::core::include_str!(#file), #kernel, &[#(#given),*]);
            let mut __options = ::warploom::Options::default();
            __options.num_warps = #num_warps;
            __options.num_stages = #num_stages;
            __options.cluster = #cluster;
            __options.fuse_multiply_add = #fuse_multiply_add;
            #(__options.max_registers = ::core::option::Option::Some(#max_registers);)*
            __options.debug = #debug;
            __options.programmatic = #programmatic;
            __options.cooperative = #cooperative;
            // SAFETY: the caller's promise.
            unsafe { KERNEL.launch(#threads, &[#(#args),*], __options, stream.into()) }
        }
    }
}

/// A parameter's Rust type, and the expression that makes it an `Arg`. A constant is no parameter.
fn typed(name: &Ident, declared: Option<&Declared>) -> Option<(TokenStream, TokenStream)> {
    let into = quote!(::core::convert::Into::into(#name));
    Some(match declared {
        None => (quote!(impl Into<::warploom::Arg<'a>>), into),
        Some(Declared::Constant(_)) => return None,
        Some(Declared::Value { elem: Elem::Num(DType::Bool), .. }) => (quote!(bool), into),
        Some(&Declared::Value { elem: Elem::Num(dtype), .. }) => {
            let (ty, variant) =
                (primitive(dtype).unwrap_or(quote!(f32)), if dtype.is_int() { quote!(Int) } else { quote!(Float) });
            (ty, quote!(::warploom::Arg::#variant(#into)))
        }
        Some(&Declared::Value { elem: Elem::Ptr(dtype), .. }) => {
            let any = quote!(impl Into<::warploom::Tensor<'a>>);
            (
                primitive(dtype).map_or(any, |ty| quote!(impl ::warploom::Holds<'a, #ty>)),
                quote!(::warploom::Arg::Tensor(#into)),
            )
        }
        Some(Declared::Descriptor { .. }) => (quote!(::warploom::Descriptor<'a>), into),
        Some(Declared::Array { rank: 1, .. }) => (quote!(impl Into<::warploom::Arg<'a>>), into),
        Some(Declared::Array { .. }) => (quote!(::warploom::Array<'a>), into),
        Some(Declared::Vector(item)) => {
            let (ty, count) = (primitive(item.dtype).unwrap_or(quote!(f32)), item.count() as usize);
            (quote!([#ty; #count]), into)
        }
    })
}

/// Rust's own type for a dtype, if it has one.
fn primitive(dtype: DType) -> Option<TokenStream> {
    let letter = match dtype {
        DType::F32 | DType::F64 => "f",
        _ if dtype.is_float() || dtype == DType::Bool => return None,
        _ if dtype.is_signed() => "i",
        _ => "u",
    };
    let name = format_ident!("{letter}{}", dtype.bits());
    Some(quote!(#name))
}

/// Python's names are Rust's too, except for keywords.
fn identifier(name: &str, span: Span) -> Ident {
    match name {
        "_" | "self" | "Self" | "super" | "crate" => Ident::new(&format!("{name}_"), span),
        _ => Ident::new_raw(name, span),
    }
}
