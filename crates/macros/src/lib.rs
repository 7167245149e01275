//! The attributes of `coscope`. Use them through that crate.

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::quote;
use syn::{Error, ItemFn, ReturnType};

/// Runs an `async fn` with `coscope::run_blocking`.
#[proc_macro_attribute]
pub fn main(arguments: TokenStream, item: TokenStream) -> TokenStream {
    run_with(quote!(::coscope::run_blocking), arguments.into(), item.into())
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

/// Makes an `async fn` a test that runs in virtual time, with `coscope::test::run_test`.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, item: TokenStream) -> TokenStream {
    run_with(quote!(::coscope::test::run_test), arguments.into(), item.into())
        .map(|function| quote!(#[::core::prelude::v1::test] #function))
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

/// Turns an `async fn` into a plain one that hands its body to `runner`.
fn run_with(runner: Tokens, arguments: Tokens, item: Tokens) -> syn::Result<Tokens> {
    if !arguments.is_empty() {
        return Err(Error::new_spanned(arguments, "this attribute takes no arguments"));
    }
    let mut function: ItemFn = syn::parse2(item)?;
    if function.sig.asyncness.take().is_none() {
        return Err(Error::new_spanned(
            function.sig.fn_token,
            "this attribute needs an `async fn`",
        ));
    }
    // Naming the output lets the body coerce its result, as the body of an `async fn` would.
    let output = match &function.sig.output {
        ReturnType::Default => quote!(()),
        ReturnType::Type(_, ty) => match **ty {
            syn::Type::Never(_) | syn::Type::ImplTrait(_) => quote!(_),
            _ => quote!(#ty),
        },
    };
    let body = &function.block;
    function.block = syn::parse_quote!({ #runner::<#output>(async move #body) });
    Ok(quote!(#function))
}
