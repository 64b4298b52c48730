//! How each kind of setting is spelt in TOML.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use toml::de::DeValue;

use crate::config::keys::{toml_path, toml_string};
use crate::config::{
    Acl, Amount, Create, Home, Otherwise, Packing, PlacementStyle, PolicyName, Portion, units,
};
use crate::model::{MEMORY, Name, Resources};

/// The key of an amount that stands for every resource it does not name.
const OTHERS: &str = "*";

/// A setting that fits on one line.
pub(in crate::config) trait Value: Sized + PartialEq {
    /// An error is the cause and its fix.
    fn read(value: &DeValue<'_>) -> Result<Self, String>;
    fn write(&self) -> String;
}

fn expected(what: &str, found: &DeValue<'_>) -> String {
    match found {
        DeValue::String(text) => format!("it must be {what}, not {text:?}"),
        DeValue::Integer(number) => format!("it must be {what}, not {number}"),
        DeValue::Float(number) => format!("it must be {what}, not {number}"),
        other => format!("it must be {what}, not this {}", other.type_str()),
    }
}

fn integer<T: TryFrom<i128>>(value: &DeValue<'_>) -> Option<T> {
    let integer = value.as_integer()?;
    i128::from_str_radix(integer.as_str(), integer.radix()).ok()?.try_into().ok()
}

/// Reads each entry of an inline table, given its key.
fn entries<T>(
    value: &DeValue<'_>,
    what: &str,
    read: impl Fn(&str, &DeValue<'_>) -> Result<T, String>,
) -> Result<BTreeMap<Name, T>, String> {
    let table = value.as_table().ok_or_else(|| expected(what, value))?;
    let entries = table.iter().map(|(key, value)| {
        let key: &str = key.get_ref();
        let value = read(key, value.get_ref()).map_err(|cause| format!("for `{key}`, {cause}"))?;
        Ok((key.into(), value))
    });
    entries.collect()
}

fn inline<'a>(entries: impl Iterator<Item = (&'a str, String)>) -> String {
    let entries: Vec<_> =
        entries.map(|(key, text)| format!("{} = {text}", toml_path(&[key]))).collect();
    if entries.is_empty() { "{}".into() } else { format!("{{ {} }}", entries.join(", ")) }
}

macro_rules! scalar {
    ($($type:ty: $what:literal, $read:expr, $write:expr;)*) => {$(
        impl Value for $type {
            fn read(value: &DeValue<'_>) -> Result<Self, String> {
                let read: fn(&DeValue<'_>) -> Option<Self> = $read;
                read(value).ok_or_else(|| expected($what, value))
            }

            fn write(&self) -> String {
                let write: fn(&Self) -> String = $write;
                write(self)
            }
        }
    )*};
}

scalar! {
    bool: "true or false", |value| value.as_bool(), ToString::to_string;
    u64: "a whole number from 0 up", integer, ToString::to_string;
    i32: "a whole number of 32 bits", integer, ToString::to_string;
    f64: "a number", number, |number| format!("{number:?}");
    Name: "a string", |value| value.as_str().map(Name::new), |name| toml_string(name);
    PathBuf: "a path", |value| value.as_str().map(PathBuf::from),
        |path| toml_string(&path.to_string_lossy());
    PolicyName: "a policy's name", |value| value.as_str().map(PolicyName::parse),
        |policy| toml_string(policy.as_str());
}

fn number(value: &DeValue<'_>) -> Option<f64> {
    match value.as_float() {
        Some(float) => float.as_str().parse().ok(),
        None => integer::<i128>(value).map(|whole| whole as f64),
    }
}

/// What preemption restores.
#[derive(PartialEq)]
pub(super) enum Goal {
    Shares,
    Guarantees,
}

macro_rules! words {
    ($($type:ty { $($word:literal => $variant:ident),* })*) => {$(
        impl Value for $type {
            fn read(value: &DeValue<'_>) -> Result<Self, String> {
                match value.as_str().map(|word| word.trim().to_lowercase()).as_deref() {
                    $(Some($word) => Ok(Self::$variant),)*
                    _ => Err(expected(&[$(concat!('"', $word, '"')),*].join(" or "), value)),
                }
            }

            fn write(&self) -> String {
                toml_string(match self {
                    $(Self::$variant => $word,)*
                })
            }
        }
    )*};
}

words! {
    Goal { "shares" => Shares, "guarantees" => Guarantees }
    Home { "weighted" => Weighted, "least-loaded" => LeastLoaded, "locality" => Locality }
    Packing { "spread" => Spread, "pack" => Pack }
    PlacementStyle { "native" => Native, "fair" => Fair, "capacity" => Capacity }
    Create { "all" => All, "leaf" => Leaf, "nothing" => Nothing }
    Otherwise { "next" => Next, "default" => Default, "reject" => Reject }
}

/// `None` is the default, and so is never written.
impl<T: Value> Value for Option<T> {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        T::read(value).map(Some)
    }

    fn write(&self) -> String {
        self.as_ref().map(T::write).unwrap_or_default()
    }
}

impl Value for Vec<Name> {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        let items =
            value.as_array().ok_or_else(|| expected("a list like [\"a\", \"b\"]", value))?;
        items.iter().map(|item| Name::read(item.get_ref())).collect()
    }

    fn write(&self) -> String {
        format!("[{}]", self.iter().map(Name::write).collect::<Vec<_>>().join(", "))
    }
}

impl<T: Value> Value for BTreeMap<Name, T> {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        entries(value, "a table like { ann = 2 }", |_, value| T::read(value))
    }

    fn write(&self) -> String {
        inline(self.iter().map(|(name, value)| (name.as_str(), value.write())))
    }
}

impl Value for Duration {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        match (value.as_str(), number(value)) {
            (Some(text), _) => units::parse_duration(text),
            (_, Some(seconds)) => units::duration_from_secs(seconds),
            _ => Err(expected("seconds, or a time like \"90m\"", value)),
        }
    }

    fn write(&self) -> String {
        toml_string(&units::format_duration(*self))
    }
}

/// A time, or `"never"`.
#[derive(PartialEq)]
pub(super) struct Expiry(pub(super) Option<Duration>);

impl Value for Expiry {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        if value.as_str().is_some_and(|text| text.eq_ignore_ascii_case("never")) {
            return Ok(Self(None));
        }
        Option::read(value).map(Self)
    }

    fn write(&self) -> String {
        self.0.map_or_else(|| toml_string("never"), |time| time.write())
    }
}

impl Value for Acl {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        if value.as_str() == Some("*") {
            return Ok(Self::Everybody);
        }
        let what = "\"*\" or { users = [...], groups = [...] }";
        let lists = entries(value, what, |key, value| match key {
            "users" | "groups" => Vec::<Name>::read(value),
            _ => Err("write `users` or `groups`".into()),
        })?;
        let list = |key: &str| lists.get(key).map_or(&[][..], Vec::as_slice);
        Ok(Self::new(list("users"), list("groups")))
    }

    fn write(&self) -> String {
        let Self::Only { users, groups } = self else { return toml_string("*") };
        let lists = [("users", users), ("groups", groups)].into_iter();
        inline(
            lists.filter(|(_, names)| !names.is_empty()).map(|(key, names)| (key, names.write())),
        )
    }
}

fn read_figure(resource: &str, value: &DeValue<'_>) -> Result<u64, String> {
    value.as_str().map_or_else(|| u64::read(value), |text| units::parse_amount(resource, text))
}

fn write_figure(resource: &str, figure: u64) -> String {
    if resource == MEMORY && figure > 0 && figure.is_multiple_of(1024) {
        return format!("\"{} GiB\"", figure / 1024);
    }
    figure.to_string()
}

impl Value for Resources {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        let what = "a table like { memory = \"8 GiB\", vcores = 4 }";
        Ok(entries(value, what, read_figure)?.into_iter().collect())
    }

    fn write(&self) -> String {
        inline(self.iter().map(|(name, figure)| (name, write_figure(name, figure))))
    }
}

/// `30%`, `30% of parent` or `weight 3`.
fn relative(text: &str) -> Option<Portion> {
    let text = text.to_lowercase();
    if let Some(weight) = text.trim().strip_prefix("weight") {
        return weight.trim().parse().ok().map(Portion::Weight);
    }
    let (percent, base) = text.split_once('%')?;
    let percent = percent.trim().parse().ok()?;
    match base.trim() {
        "" | "of cluster" => Some(Portion::PercentOfCluster(percent)),
        "of parent" => Some(Portion::PercentOfParent(percent)),
        _ => None,
    }
}

fn write_portion(resource: &str, portion: Portion) -> String {
    match portion {
        Portion::Absolute(figure) => write_figure(resource, figure),
        Portion::PercentOfCluster(percent) => format!("\"{percent}%\""),
        Portion::PercentOfParent(percent) => format!("\"{percent}% of parent\""),
        Portion::Weight(weight) => format!("\"weight {weight}\""),
    }
}

impl Value for Amount {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        let relative = |value: &DeValue<'_>| value.as_str().and_then(relative);
        if let Some(portion) = relative(value) {
            return Ok(Self::of_all(portion));
        }
        let what =
            "\"30%\", \"30% of parent\", \"weight 3\" or a table like { memory = \"64 GiB\" }";
        let mut each = entries(value, what, |name, value| {
            relative(value).map_or_else(|| read_figure(name, value).map(Portion::Absolute), Ok)
        })?;
        Ok(Self { all: each.remove(OTHERS), each })
    }

    fn write(&self) -> String {
        match self.all {
            Some(all) if self.each.is_empty() && !matches!(all, Portion::Absolute(_)) => {
                write_portion(OTHERS, all)
            }
            all => {
                let each = self.each.iter().map(|(name, &portion)| (name.as_str(), portion));
                let portions = each.chain(all.map(|all| (OTHERS, all)));
                inline(portions.map(|(name, portion)| (name, write_portion(name, portion))))
            }
        }
    }
}
