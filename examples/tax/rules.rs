//! How the tax is worked out.

use rust_decimal::Decimal;

pub(crate) struct Person {
    pub(crate) married: bool,
    pub(crate) children: u8,
    pub(crate) salary: Decimal,
}

impl Person {
    /// One share for each adult, half for each child, and another half from three children.
    fn shares(&self) -> Decimal {
        let adults = if self.married { 2 } else { 1 };
        let halves = 2 * adults + i64::from(self.children) + i64::from(self.children >= 3);
        Decimal::new(halves * 5, 1)
    }
}

pub(crate) struct Bracket {
    /// The highest income for each share that it applies to.
    pub(crate) limit: Decimal,
    pub(crate) rate: Decimal,
    pub(crate) offset: Decimal,
}

pub(crate) struct Schedule {
    /// In rising order of limit.
    pub(crate) limited: Vec<Bracket>,
    /// Applies above them all, so its limit is not used.
    pub(crate) top: Bracket,
}

impl Schedule {
    pub(crate) fn tax(&self, person: &Person) -> Decimal {
        let income = person.salary * Decimal::new(72, 2);
        let shares = person.shares();
        let index = self.limited.partition_point(|bracket| bracket.limit * shares < income);
        let bracket = self.limited.get(index).unwrap_or(&self.top);
        (bracket.rate * income - bracket.offset * shares).trunc()
    }
}
