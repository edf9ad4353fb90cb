//! The values over which a benchmark is repeated.

use kernscope_analysis::bench::AxisValue;

/// More cases than this in one benchmark are a mistake.
pub const MOST_CASES: usize = 1_000_000;

/// What an axis can hold: integers, floats or text.
pub trait IntoAxisValue {
    fn into_axis_value(self) -> AxisValue;
}

macro_rules! values {
    ($($type:ty => $convert:expr,)*) => {$(
        impl IntoAxisValue for $type {
            fn into_axis_value(self) -> AxisValue {
                let convert: fn(Self) -> AxisValue = $convert;
                convert(self)
            }
        }
    )*};
}

values! {
    AxisValue => |value| value,
    i32 => |value| AxisValue::Int(value.into()),
    u32 => |value| AxisValue::Int(value.into()),
    i64 => AxisValue::Int,
    usize => |value| AxisValue::Int(value.try_into().unwrap_or(i64::MAX)),
    f64 => AxisValue::Float,
    &str => |text| AxisValue::Text(text.into()),
    String => AxisValue::Text,
}

#[derive(Clone)]
pub struct Axis {
    pub name: String,
    pub values: Vec<AxisValue>,
}

/// An `-a` flag: `N=5`, `N=[1,2]`, `N=[1:9:2]` or `N[pow2]=[10:20]`. Ranges include their end.
#[derive(Clone, Debug)]
pub struct Override {
    pub name: String,
    is_pow2: bool,
    list: String,
}

impl std::str::FromStr for Override {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, list) = text.split_once('=').ok_or("expected NAME=VALUE or NAME=[A,B]")?;
        let (exponents_of, list) = (name.trim().strip_suffix("[pow2]"), list.trim());
        let list = list.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(list);
        let name = exponents_of.unwrap_or(name).trim().into();
        Ok(Self { name, is_pow2: exponents_of.is_some(), list: list.into() })
    }
}

impl Override {
    /// Of the same kind as the axis's own.
    pub fn values_for(&self, axis: &Axis) -> Result<Vec<AxisValue>, String> {
        let words = self.list.split(',').map(str::trim);
        let values = match axis.values.first() {
            Some(AxisValue::Int(_) | AxisValue::Pow2(_)) => self.integers(),
            _ if self.is_pow2 => Err("it does not hold integers".into()),
            Some(AxisValue::Float(_)) => self.floats(),
            Some(AxisValue::Type(_)) => words
                .map(|word| {
                    let found = axis.values.iter().find(|value| value.plain() == word).cloned();
                    let all =
                        || Vec::from_iter(axis.values.iter().map(AxisValue::plain)).join(", ");
                    found.ok_or_else(|| format!("{word:?} is not one of {}", all()))
                })
                .collect(),
            _ => Ok(words.map(IntoAxisValue::into_axis_value).collect()),
        };
        values.map_err(|problem| format!("axis {}: {problem}", self.name))
    }

    fn integers(&self) -> Result<Vec<AxisValue>, String> {
        let count =
            |start: i64, end: i64, step: i64| (end as i128 - start as i128) as f64 / step as f64;
        let numbers = self
            .numbers(1, count, |start, step, n| start.wrapping_add(step.wrapping_mul(n as i64)))?;
        let value = |number: i64| match number {
            _ if !self.is_pow2 => Ok(AxisValue::Int(number)),
            0..63 => Ok(AxisValue::Pow2(number as u32)),
            _ => Err(format!("2^{number} is out of range")),
        };
        numbers.into_iter().map(value).collect()
    }

    fn floats(&self) -> Result<Vec<AxisValue>, String> {
        // Rounding keeps the end of 0.1:0.3:0.1, and gives it as 0.3.
        let count = |start: f64, end: f64, step: f64| (end - start) / step + 1e-9;
        let nth = |start: f64, step: f64, n| {
            format!("{:.12e}", start + step * n as f64).parse().unwrap_or(start)
        };
        Ok(self.numbers(1.0, count, nth)?.into_iter().map(AxisValue::Float).collect())
    }

    fn numbers<T: std::str::FromStr + Copy>(
        &self,
        one: T,
        steps: impl Fn(T, T, T) -> f64,
        nth: impl Fn(T, T, usize) -> T,
    ) -> Result<Vec<T>, String> {
        let parse = |word: &str| {
            word.trim()
                .parse()
                .map_err(|_| format!("{:?} is not a number of its kind", word.trim()))
        };
        let (start, end, step) = match self.list.split(':').collect::<Vec<_>>()[..] {
            [list] => return list.split(',').map(parse).collect(),
            [start, end] => (parse(start)?, parse(end)?, one),
            [start, end, step] => (parse(start)?, parse(end)?, parse(step)?),
            _ => return Err("a range is START:END or START:END:STEP".into()),
        };
        match steps(start, end, step) {
            steps if (0.0..MOST_CASES as f64).contains(&steps) => {
                Ok((0..=steps as usize).map(|n| nth(start, step, n)).collect())
            }
            _ => Err(format!("the range {} is empty, or has over a million values", self.list)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(flag: &str, own: AxisValue) -> Result<String, String> {
        let values =
            flag.parse::<Override>()?.values_for(&Axis { name: "N".into(), values: vec![own] })?;
        Ok(Vec::from_iter(values.iter().map(ToString::to_string)).join(" "))
    }

    #[test]
    fn lists_and_inclusive_ranges() {
        for (flag, expected) in [
            ("N=5", "5"),
            (" N = [1, -2] ", "1 -2"),
            ("N=[1:6:2]", "1 3 5"),
            ("N=[3:1:-1]", "3 2 1"),
            ("N[pow2]=[10:14:2]", "2^10 2^12 2^14"),
        ] {
            assert_eq!(values(flag, AxisValue::Pow2(3)).as_deref(), Ok(expected));
        }
        assert_eq!(values("N=[0.1:0.3:0.1]", AxisValue::Float(1.0)).as_deref(), Ok("0.1 0.2 0.3"));
        assert_eq!(values("N=[a:b, c]", AxisValue::Text("x".into())).as_deref(), Ok("a:b c"));
    }

    #[test]
    fn bad_values_are_refused() {
        for flag in [
            "N",
            "N=[]",
            "N=1.5",
            "N=[1:5:0]",
            "N=[1:1:0]",
            "N=[5:1]",
            "N=[0:9000000000]",
            "N[pow2]=63",
        ] {
            assert!(values(flag, AxisValue::Int(1)).is_err(), "{flag}");
        }
        assert!(values("N=[1:inf]", AxisValue::Float(1.0)).is_err());
        assert!(values("N=f64", AxisValue::Type("f32".into())).unwrap_err().contains("f32"));
    }
}
