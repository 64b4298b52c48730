//! Amounts and times as people write them: `64 GiB`, `90m`. An error is the cause and its fix.

use std::time::Duration;

use crate::model::{MEMORY, limits};

/// Units of time and their milliseconds, the longest first. The first spelling is the one written.
const TIME_UNITS: [(&[&str], u64); 5] = [
    (&["d", "day", "days"], 86_400_000),
    (&["h", "hr", "hour", "hours"], 3_600_000),
    (&["m", "min", "mins", "minute", "minutes"], 60_000),
    (&["s", "sec", "secs", "second", "seconds", ""], 1000),
    (&["ms"], 1),
];

/// Splits off a leading number that is not negative.
fn leading_number(text: &str) -> Option<(f64, &str)> {
    let end =
        text.find(|c: char| !c.is_ascii_digit() && c != '.' && c != '_').unwrap_or(text.len());
    Some((text[..end].replace('_', "").parse().ok()?, text[end..].trim_start()))
}

/// Reads an amount of one resource. Memory is counted in MiB, and its units are all powers of
/// 1,024, as in Hadoop. Any other resource is a plain count.
pub(crate) fn parse_amount(resource: &str, text: &str) -> Result<u64, String> {
    let example = if resource == MEMORY { "2048 or \"64 GiB\"" } else { "a whole number" };
    let refusal = || format!("{text:?} is not an amount of {resource}; write {example}");
    let (number, unit) = leading_number(text.trim()).ok_or_else(refusal)?;
    let power = match unit.to_lowercase().as_str() {
        "" => 0,
        _ if resource != MEMORY => return Err(refusal()),
        "k" | "kb" | "ki" | "kib" => -1,
        "m" | "mb" | "mi" | "mib" => 0,
        "g" | "gb" | "gi" | "gib" => 1,
        "t" | "tb" | "ti" | "tib" => 2,
        "p" | "pb" | "pi" | "pib" => 3,
        _ => return Err(refusal()),
    };
    let amount = number * 1024_f64.powi(power);
    if amount > limits::AMOUNT as f64 {
        return Err(format!("{text:?} is past the limit of {}", limits::AMOUNT));
    }
    if unit.is_empty() && amount.fract() != 0.0 {
        return Err(refusal());
    }
    Ok(amount.ceil() as u64)
}

/// Reads a time such as `90m`, `1.5 h` or `1h 30m`, to the millisecond. A bare number is seconds.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let refusal = || format!("{text:?} is not a time; write seconds, or use ms, s, m, h or d");
    let mut rest = text.trim();
    let mut millis = 0.0;
    loop {
        let (number, tail) = leading_number(rest).ok_or_else(refusal)?;
        let (unit, tail) =
            tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let unit = unit.to_lowercase();
        let known = TIME_UNITS.iter().find(|(names, _)| names.contains(&unit.as_str()));
        // A bare number must stand alone: the 30 of "1h 30" could be anything.
        let ambiguous = unit.is_empty() && (rest != text.trim() || !tail.is_empty());
        millis += number * known.filter(|_| !ambiguous).ok_or_else(refusal)?.1 as f64;
        rest = tail.trim_start();
        if rest.is_empty() {
            return duration_from_secs(millis / 1000.0);
        }
    }
}

/// A time given as a number of seconds, to the millisecond.
pub(crate) fn duration_from_secs(secs: f64) -> Result<Duration, String> {
    if !(0.0..=u64::MAX as f64 / 1000.0).contains(&secs) {
        return Err(format!("{secs} is not a number of seconds from 0 up"));
    }
    Ok(Duration::from_millis((secs * 1000.0).round() as u64))
}

/// Writes a time in the longest unit that divides it.
pub(crate) fn format_duration(time: Duration) -> String {
    let millis = u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
    let fits = TIME_UNITS.iter().find(|(_, unit)| millis > 0 && millis.is_multiple_of(*unit));
    fits.map_or_else(|| "0s".into(), |(names, unit)| format!("{}{}", millis / unit, names[0]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_takes_units_and_other_resources_do_not() {
        for (text, mib) in [("2048", 2048), ("64 GiB", 65536), ("1.5g", 1536), ("1 KiB", 1)] {
            assert_eq!(parse_amount("memory", text), Ok(mib), "{text}");
        }
        for text in ["", "-1", "1.5", "2 GiBs", "NaN", "9999999 PiB"] {
            assert!(parse_amount("memory", text).is_err(), "{text}");
        }
        assert!(parse_amount("vcores", "2 GiB").is_err());
    }

    #[test]
    fn times_add_up_and_read_back() {
        for (text, millis) in [("90m", 5_400_000), ("1h 30m", 5_400_000), ("1.5", 1500), ("0", 0)] {
            let time = Duration::from_millis(millis);
            assert_eq!(parse_duration(text), Ok(time), "{text}");
            assert_eq!(parse_duration(&format_duration(time)), Ok(time));
        }
        for text in ["", "m", "-1s", "1h 30", "1 2s", "3 weeks"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
