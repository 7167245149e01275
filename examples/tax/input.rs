//! The lines of the two files.
//!
//! A bracket is `limit:rate:offset`. Limits rise, and the last is 0, which stands for no limit.
//! A person is `married children salary`, where `married` is `o` or `n`.

use anyhow::{Context, Result, bail, ensure};
use rust_decimal::Decimal;

use crate::rules::{Bracket, Person, Schedule};

/// Keeps every product and total far inside the range of `Decimal`.
const MAX_AMOUNT: u64 = 1_000_000_000_000;

/// The lines that are not blank, numbered as an editor shows them.
pub(crate) fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}

pub(crate) fn person(line: &str) -> Result<Person> {
    let [married, children, salary] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        bail!("expected `married children salary`, found {line:?}");
    };
    Ok(Person {
        married: match married {
            "o" | "O" => true,
            "n" | "N" => false,
            _ => bail!("married must be o or n, found {married:?}"),
        },
        children: (children.parse())
            .with_context(|| format!("children must be 0 to 255, found {children:?}"))?,
        salary: amount("salary", salary)?,
    })
}

/// A bad bracket is an error for the whole file, since skipping it would give wrong taxes.
pub(crate) fn schedule(text: &str) -> Result<Schedule> {
    let mut limited: Vec<Bracket> = Vec::new();
    let mut top = None;
    for (number, line) in numbered_lines(text) {
        ensure!(top.is_none(), "line {number}: only the last bracket may have the limit 0");
        let bracket = bracket(line).with_context(|| format!("line {number}"))?;
        if bracket.limit.is_zero() {
            top = Some(bracket);
        } else {
            let rises = limited.last().is_none_or(|below| below.limit < bracket.limit);
            ensure!(rises, "line {number}: the limit must be above the one before");
            limited.push(bracket);
        }
    }
    Ok(Schedule { limited, top: top.context("the last bracket must have the limit 0")? })
}

fn bracket(line: &str) -> Result<Bracket> {
    let [limit, rate, offset] = line.split(':').map(str::trim).collect::<Vec<_>>()[..] else {
        bail!("expected `limit:rate:offset`, found {line:?}");
    };
    Ok(Bracket {
        limit: amount("limit", limit)?,
        rate: (rate.parse().ok().filter(|rate| (Decimal::ZERO..=Decimal::ONE).contains(rate)))
            .with_context(|| format!("rate must be 0 to 1, such as 0.25, found {rate:?}"))?,
        offset: amount("offset", offset)?,
    })
}

/// Three decimals are refused, since `60.000` may mean sixty thousand.
fn amount(what: &str, text: &str) -> Result<Decimal> {
    let allowed = Decimal::ZERO..=MAX_AMOUNT.into();
    let amount = text.parse().ok().filter(|n: &Decimal| allowed.contains(n) && n.scale() <= 2);
    amount.with_context(|| format!("{what} must be 0 to 10^12, such as 1234.50, found {text:?}"))
}
