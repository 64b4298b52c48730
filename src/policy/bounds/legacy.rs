//! Hadoop Capacity's legacy queue mode. A percentage or weight is one fraction of the partition for
//! all resources, an absolute amount is scaled or capped as a whole, and a maximum never lowers a
//! guarantee.

use super::{Bounds, Configured, Partition, absolute, whole};
use crate::config::{Amount, Portion};
use crate::model::Vector;
use crate::model::limits::RESOURCE_KINDS as KINDS;

/// How far queues made on demand may overdraw their parent's fraction: rounding noise.
const SLACK: f32 = 0.001;

impl Partition<'_> {
    pub(super) fn legacy_children(
        &self,
        parent: &Bounds,
        amounts: &[Configured<'_>],
    ) -> Vec<Bounds> {
        let weight = |configured: &Configured<'_>| match configured.guarantee.all {
            Some(Portion::Weight(weight)) => weight as f32,
            _ => 0.0,
        };
        let weights: f32 = amounts.iter().map(weight).sum();
        let scales = self.scales(parent, amounts);
        let mut left = parent.fraction as f32 + SLACK;
        let bounds = |configured: &Configured<'_>| {
            let of_parent = |part: f32| {
                let fraction =
                    if part > 0.0 { f64::from(part * parent.fraction as f32) } else { 0.0 };
                (self.total.scaled(fraction), fraction.min(1.0))
            };
            let (mut guarantee, mut fraction) = match configured.guarantee.all {
                Some(Portion::Weight(_)) => of_parent(weight(configured) / weights),
                Some(Portion::PercentOfParent(percent)) => of_parent(part(percent)),
                _ if *configured.guarantee == Amount::default() => of_parent(0.0),
                _ => {
                    let written = self.figures(configured.guarantee, &parent.guarantee, 0);
                    let guarantee = scales.map_or(written, |scales| {
                        Vector::from_fn(|at| whole(f64::from(written[at] as f32 * scales[at])))
                    });
                    (guarantee, self.fraction(&guarantee, parent))
                }
            };
            // Those that come when the parent's guarantee is given away get none.
            if configured.dynamic && weight(configured) == 0.0 && fraction as f32 > left {
                (guarantee, fraction) = (Vector::ZERO, 0.0);
            }
            left -= fraction as f32;
            let (max, max_fraction) = self.legacy_maximum(configured.max, parent);
            Bounds { guarantee, max, ceiling: max.least(&parent.ceiling), fraction, max_fraction }
        };
        amounts.iter().map(bounds).collect()
    }

    /// If the declared children's absolute amounts exceed the parent's guarantee, the factors that
    /// make them add up to it in every resource.
    fn scales(&self, parent: &Bounds, amounts: &[Configured<'_>]) -> Option<[f32; KINDS]> {
        let is_absolute = |configured: &&Configured<'_>| {
            !matches!(
                configured.guarantee.all,
                Some(Portion::Weight(_) | Portion::PercentOfParent(_))
            )
        };
        let written = amounts.iter().filter(|configured| !configured.dynamic).filter(is_absolute);
        let sum = written.fold(Vector::ZERO, |sum, configured| {
            (sum + self.figures(configured.guarantee, &parent.guarantee, 0))
                .least(&Vector::UNLIMITED)
        });
        let scale = |at: usize| parent.guarantee[at] as f32 / sum[at].max(1) as f32;
        let short = self.total.is_zero() || self.is_less(&parent.guarantee, &sum);
        short.then(|| std::array::from_fn(scale))
    }

    fn legacy_maximum(&self, amount: &Amount, parent: &Bounds) -> (Vector, f32) {
        let percent = match amount.all {
            _ if !amount.each.is_empty() => None,
            Some(Portion::PercentOfParent(percent)) => Some(percent),
            None => Some(100.0),
            _ => None,
        };
        if let Some(percent) = percent {
            let fraction = part(percent) * parent.max_fraction;
            let max = self.total.scaled(f64::from(fraction.max(0.0)));
            let binds = percent < 100.0 || !parent.ceiling.fits(&max);
            return (if binds { max } else { Vector::UNLIMITED }, fraction);
        }
        let max = self.figures(amount, &parent.ceiling, Vector::NO_LIMIT);
        let stated = Vector::from_fn(|at| if max[at] < Vector::NO_LIMIT { max[at] } else { 0 });
        let beyond = self.is_less(&parent.ceiling, &stated);
        (if beyond { Vector::UNLIMITED } else { max }, parent.max_fraction)
    }

    /// An amount resource by resource, with its percentages taken of `above`.
    fn figures(&self, amount: &Amount, above: &Vector, unset: i64) -> Vector {
        let mut figures = Vector::from_fn(|_| unset);
        for (at, name) in self.names.iter().enumerate() {
            let of = |whole_amount: i64, percent: f64| whole(whole_amount as f64 * percent / 100.0);
            figures[at] = match amount.portion(name) {
                Some(Portion::Absolute(figure)) => absolute(figure),
                Some(Portion::PercentOfCluster(percent)) => of(self.total[at], percent),
                Some(Portion::PercentOfParent(percent)) => of(above[at], percent),
                Some(Portion::Weight(_)) | None => unset,
            };
        }
        figures
    }

    /// Compares dominant shares, then the next largest, and so on.
    fn is_less(&self, one: &Vector, other: &Vector) -> bool {
        let ranked = |amount| {
            let mut shares = [0.0; KINDS];
            shares.iter_mut().zip(self.shares(amount)).for_each(|(slot, share)| *slot = share);
            shares.sort_by(|a, b| b.total_cmp(a));
            shares
        };
        ranked(one) < ranked(other)
    }
}

/// A percentage as a fraction, in Hadoop's precision.
pub(super) fn part(percent: f64) -> f32 {
    percent as f32 / 100.0
}
