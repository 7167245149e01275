//! The attributes of `coscope`. Use them through that crate.

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, FnArg, Ident, ItemFn, PatIdent, ReturnType, Type};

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
    let (output, body, name) =
        (output_type(&function), async_block(&function), &function.sig.ident);
    let text = name.unraw().to_string();
    let line = quote_spanned!(name.span()=> ::core::line!());
    function.block = syn::parse_quote!({
        ::coscope::debug::Traced::new::<#output>(
            {
                static FUNCTION: ::coscope::debug::Function =
                    ::coscope::debug::Function::new(#text, ::core::module_path!(), ::core::file!(), #line);
                &FUNCTION
            },
            #body,
        )
        .await
    });
    Ok(quote!(#function))
}

/// Turns an `async fn` into a plain one that hands its body to `runner`.
fn run_with(runner: Tokens, arguments: Tokens, item: Tokens) -> syn::Result<Tokens> {
    let mut function = async_fn(arguments, item)?;
    function.sig.asyncness = None;
    let (output, body) = (output_type(&function), async_block(&function));
    function.block = syn::parse_quote!({ #runner::<#output>(#body) });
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

/// The function's body as a block that behaves as the body of an `async fn` does.
fn async_block(function: &ItemFn) -> Tokens {
    let (output, statements) = (output_type(function), &function.block.stmts);
    // A block drops what it captured in the order of first mention.
    let captures = function.sig.inputs.iter().rev().map(capture);
    quote!(async move {
        #(#captures)*
        // The first `return` fixes the block's type, so that the real ones coerce to it.
        if let ::core::option::Option::Some(output) = ::core::option::Option::None::<#output> {
            return output;
        }
        #(#statements)*
    })
}

/// Statements that mention each variable of `argument`, from the last.
fn capture(argument: &FnArg) -> Tokens {
    struct Variables(Vec<Ident>);

    impl VisitMut for Variables {
        fn visit_pat_ident_mut(&mut self, pattern: &mut PatIdent) {
            self.0.insert(0, pattern.ident.clone());
        }
    }

    let mut variables = Variables(Vec::new());
    let attributes = match argument {
        FnArg::Receiver(receiver) => {
            variables.0.push(receiver.self_token.into());
            &receiver.attrs
        }
        FnArg::Typed(typed) => {
            variables.visit_pat_mut(&mut typed.pat.clone());
            &typed.attrs
        }
    };
    let conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    let variables = variables.0;
    quote!(#(#conditions)* { #(let _ = &#variables;)* })
}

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
