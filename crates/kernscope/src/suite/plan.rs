//! Which cases a command line asks for.

use kernscope_analysis::bench::{Api, AxisValue};

use super::Benchmark;
use super::axis::{Axis, MOST_CASES};
use super::flags::Flags;
use crate::{Device, Error};

/// One benchmark, with its axes as the flags leave them.
pub struct Planned {
    pub index: usize,
    axes: Vec<Axis>,
}

impl Planned {
    pub fn count(&self) -> usize {
        self.axes.iter().fold(1, |count, axis| count.saturating_mul(axis.values.len()))
    }

    /// The last axis varies fastest.
    pub fn point(&self, mut number: usize) -> Vec<(String, AxisValue)> {
        let digit = |axis: &Axis| {
            let value = axis.values[number % axis.values.len()].clone();
            number /= axis.values.len();
            (axis.name.clone(), value)
        };
        let mut point: Vec<_> = self.axes.iter().rev().map(digit).collect();
        point.reverse();
        point
    }
}

pub fn benchmarks(all: &[Benchmark], flags: &Flags) -> Result<Vec<Planned>, String> {
    if let Some(twice) =
        all.iter().enumerate().find(|(at, one)| all[..*at].iter().any(|b| b.name == one.name))
    {
        return Err(format!("two benchmarks are named {:?}", twice.1.name));
    }
    let find = |(scope, name): (usize, &String)| {
        let index = all.iter().position(|benchmark| benchmark.name == *name);
        let index = index.or(name.parse().ok().filter(|&index| index < all.len()));
        Ok((
            index.ok_or(format!("there is no benchmark {name:?}; --list shows them"))?,
            Some(scope),
        ))
    };
    let mut chosen: Vec<_> = match flags.benchmark.is_empty() {
        true => (0..all.len()).map(|index| (index, None)).collect(),
        false => flags.benchmark.iter().enumerate().map(find).collect::<Result<_, String>>()?,
    };
    chosen.retain(|&(index, _)| {
        all[index].name.contains(flags.filter.as_deref().unwrap_or_default())
    });

    let lacks = |name: &str, index: usize| all[index].axes.iter().all(|axis| axis.name != name);
    let unknown = |name| format!("there is no axis {name:?}; --list shows them");
    if let Some(flag) =
        flags.overrides(None).find(|flag| chosen.iter().all(|&(index, _)| lacks(&flag.name, index)))
    {
        return Err(unknown(&flag.name));
    }
    let plan = |(index, scope): (usize, Option<usize>)| {
        let (benchmark, own) =
            (&all[index], || scope.into_iter().flat_map(|_| flags.overrides(scope)));
        if let Some(flag) = own().find(|flag| lacks(&flag.name, index)) {
            return Err(unknown(&flag.name));
        }
        let replaced = |axis: &Axis| match flags
            .overrides(None)
            .chain(own())
            .filter(|flag| flag.name == axis.name)
            .last()
        {
            Some(flag) => Ok(Axis { name: axis.name.clone(), values: flag.values_for(axis)? }),
            None => Ok::<_, String>(axis.clone()),
        };
        let planned =
            Planned { index, axes: benchmark.axes.iter().map(replaced).collect::<Result<_, _>>()? };
        match planned.count() {
            1..=MOST_CASES => Ok(planned),
            _ => Err(format!("{} has an empty axis, or over a million cases", benchmark.name)),
        }
    };
    chosen.into_iter().map(plan).collect()
}

/// With no API, the one device is the host.
pub fn devices(api: Option<Api>, wanted: &str) -> Result<Vec<Option<Device>>, Error> {
    let all: Vec<_> = match api {
        Some(api) => {
            let none = |why: &dyn std::fmt::Display| {
                Error::Unavailable(format!("there is no {} device: {why}", api.title()))
            };
            let all = Device::of(api).map_err(|error| none(&error))?;
            all.first().ok_or_else(|| none(&"the driver lists none"))?;
            all.into_iter().map(Some).collect()
        }
        None => vec![None],
    };
    if wanted == "all" {
        return Ok(all);
    }
    let find = |word: &str| {
        let found = word.trim().parse().ok().and_then(|index: usize| all.get(index)).cloned();
        found.ok_or(Error::BadOption(format!(
            "there is no device {word:?}; `kernscope devices` lists them"
        )))
    };
    wanted.trim().trim_start_matches('[').trim_end_matches(']').split(',').map(find).collect()
}
