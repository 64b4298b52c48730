//! The ways in which an allocation file spells an amount of resources.

use crate::config::{Amount, Portion};
use crate::model::{MEMORY, Name, VCORES, limits};

/// An amount as Hadoop reads it. `others` are the declared resources besides memory and vcores.
///
/// Two spellings can name only memory and vcores, and mean zero of all others.
pub(super) fn parse(text: &str, others: &[Name]) -> Result<Amount, String> {
    if text.contains('=') {
        return by_name(text, others);
    }
    let text = text.to_lowercase();
    let parts: Vec<_> = text.trim_end_matches(',').split(',').collect();
    let (memory, vcores, rest) = if !text.contains('%') {
        let parts = if parts.len() == 2 { parts } else { figures_with_units(&text) };
        if parts.len() != 2 {
            return Err("it must give both `mb` and `vcores`".into());
        }
        (figure(&parts, "mb")?, figure(&parts, "vcores")?, Portion::Absolute(0))
    } else if let [all] = parts[..] {
        return percent(all).map(Amount::of_all);
    } else {
        let named = |word: &str| {
            let part = parts.iter().find(|part| part.contains(word));
            let number = part.and_then(|part| part.trim().strip_suffix(word));
            percent(number.ok_or_else(|| format!("it has no part like `50% {word}`"))?)
        };
        (named("memory")?, named("cpu")?, Portion::PercentOfCluster(0.0))
    };
    let rest = others.iter().map(|name| (name.clone(), rest));
    let each = [(MEMORY.into(), memory), (VCORES.into(), vcores)].into_iter().chain(rest);
    Ok(Amount { all: None, each: each.collect() })
}

/// `memory-mb=1024, vcores=2`, or the same with percentages throughout.
fn by_name(text: &str, others: &[Name]) -> Result<Amount, String> {
    let relative = text.contains('%');
    let mut amount = if relative { Amount::percent(100.0) } else { Amount::default() };
    for pair in text.trim_end_matches(',').split(',') {
        let (name, value) = pair.split_once('=').ok_or("each part must be `name=value`")?;
        let name = match name.trim() {
            "memory-mb" => MEMORY,
            name if name == VCORES || others.iter().any(|other| other == name) => name,
            name => {
                return Err(format!(
                    "`{name}` is not `memory-mb`, `vcores` or a type in resource-types.xml"
                ));
            }
        };
        let value = value.trim();
        let portion = if relative {
            percent(value)?
        } else {
            let whole = value.parse::<i64>().ok().and_then(|figure| u64::try_from(figure).ok());
            let whole =
                whole.ok_or_else(|| format!("`{value}` is not a whole number from 0 up"))?;
            Portion::Absolute(whole.min(limits::AMOUNT))
        };
        amount.each.insert(name.into(), portion);
    }
    Ok(amount)
}

/// Splits off digits that may have a fraction: the whole part, the whole number, and the rest.
fn decimal(text: &str) -> Option<(&str, &str, &str)> {
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    let whole = digits(text);
    let end = whole + text[whole..].strip_prefix('.').map_or(0, |rest| 1 + digits(rest));
    (whole > 0).then(|| (&text[..whole], &text[..end], text[end..].trim_start()))
}

/// More than the whole cluster limits no more than the whole does.
fn percent(text: &str) -> Result<Portion, String> {
    let number = decimal(text).filter(|(_, _, rest)| rest.trim_end() == "%");
    let number = number.and_then(|(_, number, _)| number.parse::<f64>().ok());
    let number =
        number.ok_or_else(|| format!("`{}` is not a percentage from 0 up", text.trim()))?;
    Ok(Portion::PercentOfCluster(number.min(100.0)))
}

/// The figure of the first part that mentions `unit`. Its fraction is dropped.
fn figure(parts: &[&str], unit: &str) -> Result<Portion, String> {
    let part = parts.iter().find(|part| part.contains(unit));
    let part = part.ok_or_else(|| format!("it gives no `{unit}`"))?.trim();
    let whole = decimal(part).filter(|(_, _, rest)| rest.starts_with(unit));
    match whole.and_then(|(whole, _, _)| whole.parse::<i32>().ok()) {
        Some(figure) => Ok(Portion::Absolute(figure.unsigned_abs().into())),
        None => Err(format!("`{part}` is not a number of {unit} from 0 to {}", i32::MAX)),
    }
}

/// Each number that a word follows, with its sign, wherever it stands.
fn figures_with_units(text: &str) -> Vec<&str> {
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(skipped) = text[at..].find(|c: char| c.is_ascii_digit()) {
        let start = at + skipped;
        let rest = decimal(&text[start..]).map_or("", |(_, _, rest)| rest);
        let word = rest.bytes().take_while(u8::is_ascii_lowercase).count();
        at = text.len() - rest.len() + word;
        if word > 0 {
            found.push(&text[start - usize::from(text[..start].ends_with('-'))..at]);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_one_amount_reads_the_same() {
        for text in [
            "1024 mb, 2 vcores",
            "1024mb,2vcores",
            "2 VCORES, 1024 MB",
            "1024.9 mb 2.5 vcores",
            "1024 mb, 2 vcores,",
            "1024 mb, 2 vcores, 0.5",
            "vcores = 2, memory-mb=1024",
        ] {
            assert_eq!(parse(text, &[]), Ok([("memory", 1024), ("vcores", 2)].into()), "{text}");
        }
        let mixed = Amount::default()
            .with("memory", Amount::percent(55.0))
            .with("vcores", Amount::percent(30.0));
        assert_eq!(parse("30% cpu, 55.0 % Memory", &[]), Ok(mixed));
        assert_eq!(parse("75.0%", &[]), Ok(Amount::percent(75.0)));
    }

    #[test]
    fn only_the_spelling_by_name_leaves_other_resources_alone() {
        let gpus = |text| parse(text, &["gpu".into()]).unwrap().portion("gpu");
        assert_eq!(gpus("1 mb, 1 vcores"), Some(Portion::Absolute(0)));
        assert_eq!(gpus("1% memory, 1% cpu"), Some(Portion::PercentOfCluster(0.0)));
        assert_eq!(gpus("vcores=1"), None);
        assert_eq!(gpus("vcores=1%"), Some(Portion::PercentOfCluster(100.0)));
    }

    #[test]
    fn what_hadoop_refuses_is_refused() {
        for text in [
            "20000",
            "1024 mb",
            "1 gb, 2 vcores",
            "-1 mb 2 vcores",
            "3000000000 mb, 1 vcores",
            "1 mb, 1 vcores, 1 disks",
            "50% memory",
            "50% memory, 50% vcores",
            "memory=1024",
            "memory-mb=50%, vcores=2",
            "vcores=1.5",
            "gpu=1",
        ] {
            assert!(parse(text, &[]).is_err(), "{text}");
        }
    }
}
