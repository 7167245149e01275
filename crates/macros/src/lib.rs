//! The attributes of `coscope`. Use them through that crate.

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::{quote, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{Error, ItemFn, ReturnType, Type};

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

/// Adds an `async fn` to the chain of calls that a dump shows. It costs a few nanoseconds a poll.
#[proc_macro_attribute]
pub fn traced(arguments: TokenStream, item: TokenStream) -> TokenStream {
    trace(arguments.into(), item.into()).unwrap_or_else(Error::into_compile_error).into()
}

fn trace(arguments: Tokens, item: Tokens) -> syn::Result<Tokens> {
    let mut function = async_fn(arguments, item)?;
    let (output, body, name) = (output_type(&function), &function.block, &function.sig.ident);
    let text = name.to_string();
    let line = quote_spanned!(name.span()=> ::core::line!());
    function.block = syn::parse_quote!({
        ::coscope::debug::Traced::new::<#output>(
            {
                static FUNCTION: ::coscope::debug::Function =
                    ::coscope::debug::Function::new(#text, ::core::module_path!(), ::core::file!(), #line);
                &FUNCTION
            },
            async move #body,
        )
        .await
    });
    Ok(quote!(#function))
}

/// Turns an `async fn` into a plain one that hands its body to `runner`.
fn run_with(runner: Tokens, arguments: Tokens, item: Tokens) -> syn::Result<Tokens> {
    let mut function = async_fn(arguments, item)?;
    function.sig.asyncness = None;
    let (output, body) = (output_type(&function), &function.block);
    function.block = syn::parse_quote!({ #runner::<#output>(async move #body) });
    Ok(quote!(#function))
}

fn async_fn(arguments: Tokens, item: Tokens) -> syn::Result<ItemFn> {
    if !arguments.is_empty() {
        return Err(Error::new_spanned(arguments, "this attribute takes no arguments"));
    }
    let function: ItemFn = syn::parse2(item)?;
    match function.sig.asyncness {
        Some(_) => Ok(function),
        None => {
            Err(Error::new_spanned(function.sig.fn_token, "this attribute needs an `async fn`"))
        }
    }
}

/// Naming the output lets a block coerce its result, as the body of an `async fn` would.
fn output_type(function: &ItemFn) -> Tokens {
    /// An expression can name neither `!` nor `impl Trait`.
    struct Infer;

    impl VisitMut for Infer {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            match ty {
                Type::Never(_) | Type::ImplTrait(_) => *ty = syn::parse_quote!(_),
                _ => visit_mut::visit_type_mut(self, ty),
            }
        }
    }

    let ReturnType::Type(_, mut ty) = function.sig.output.clone() else { return quote!(()) };
    Infer.visit_type_mut(&mut ty);
    quote!(#ty)
}
