//! Numbers and lists as Hadoop's files write them. Blanks around a value are ignored.

use std::time::Duration;

use crate::config::Acl;

/// A finite decimal, perhaps with Java's `f` or `d` behind it.
pub(crate) fn float(text: &str) -> Option<f64> {
    let text = text.trim();
    let digits = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text);
    digits.parse().ok().filter(|number: &f64| number.is_finite())
}

/// A 64-bit integer, decimal or with `0x`.
pub(crate) fn long(text: &str) -> Option<i64> {
    let text = text.trim();
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    match digits.strip_prefix("0x").or_else(|| digits.strip_prefix("0X")) {
        Some(hex) => i64::from_str_radix(hex, 16).ok()?.checked_mul(sign),
        None => text.parse().ok(),
    }
}

/// A 32-bit integer, decimal or with `0x`.
pub(crate) fn int(text: &str) -> Option<i32> {
    long(text)?.try_into().ok()
}

/// A whole number with one of Hadoop's units of time. A bare one is milliseconds.
pub(crate) fn time(text: &str) -> Option<Duration> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let count: u64 = digits.trim().parse().ok()?;
    let millis = match unit {
        "ns" => count / 1_000_000,
        "us" => count / 1000,
        "" | "ms" => count,
        "s" => count.checked_mul(1000)?,
        "m" => count.checked_mul(60_000)?,
        "h" => count.checked_mul(3_600_000)?,
        "d" => count.checked_mul(86_400_000)?,
        _ => return None,
    };
    Some(Duration::from_millis(millis))
}

/// `true` or `false` in any letter case.
pub(crate) fn boolean(text: &str) -> Option<bool> {
    text.trim().to_ascii_lowercase().parse().ok()
}

/// The trimmed items between commas or line ends, without empty ones.
pub(crate) fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
}

/// Users up to the first blank and groups after it, so here a leading blank matters.
pub(crate) fn acl(text: &str) -> Acl {
    let (users, groups) = text.split_once(' ').unwrap_or((text, ""));
    if users.trim() == "*" || groups.trim() == "*" {
        return Acl::Everybody;
    }
    // Among other names, a star is only a name that nobody has.
    let names = |text| list(text).filter(|&name| name != "*").map(Into::into).collect();
    Acl::Only { users: names(users), groups: names(groups) }
}
