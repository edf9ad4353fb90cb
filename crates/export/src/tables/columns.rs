//! Turns rows into Arrow's columns. A table is a function that names each column once.

use std::sync::Arc;

use arrow_array::builder::{Int32Builder, StringBuilder};
use arrow_array::types::{Float64Type, Int64Type, UInt32Type, UInt64Type};
use arrow_array::{
    ArrayRef, BooleanArray, DictionaryArray, PrimitiveArray, RecordBatch, RecordBatchOptions,
    StringArray,
};
use arrow_schema::{Field, Schema};
use foldhash::HashMap;
use kernscope_format::{Nanos, Time};

pub trait Cell: Sized {
    const IS_NULLABLE: bool = false;

    fn array(cells: impl Iterator<Item = Self>) -> ArrayRef;
}

macro_rules! numbers {
    ($($cell:ty => $arrow:ty, $convert:expr;)*) => {$(
        impl Cell for $cell {
            fn array(cells: impl Iterator<Item = Self>) -> ArrayRef {
                Arc::new(PrimitiveArray::<$arrow>::new(Vec::from_iter(cells.map($convert)).into(), None))
            }
        }

        impl Cell for Option<$cell> {
            const IS_NULLABLE: bool = true;

            fn array(cells: impl Iterator<Item = Self>) -> ArrayRef {
                Arc::new(PrimitiveArray::<$arrow>::from_iter(cells.map(|it| it.map($convert))))
            }
        }
    )*};
}

/// A number that names something.
pub struct Id(pub u64);

/// Amounts are signed, so that a difference of two does not wrap.
fn signed(amount: u64) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

numbers! {
    u32 => UInt32Type, |it| it;
    Id => UInt64Type, |it: Id| it.0;
    u64 => Int64Type, signed;
    i64 => Int64Type, |it| it;
    Time => Int64Type, |it: Time| signed(it.0);
    Nanos => Int64Type, |it: Nanos| signed(it.0);
    f64 => Float64Type, |it| it;
}

impl Cell for bool {
    fn array(cells: impl Iterator<Item = Self>) -> ArrayRef {
        Arc::new(BooleanArray::new(cells.collect(), None))
    }
}

impl Cell for String {
    fn array(cells: impl Iterator<Item = Self>) -> ArrayRef {
        Arc::new(StringArray::from_iter_values(cells))
    }
}

impl Cell for Option<String> {
    const IS_NULLABLE: bool = true;

    fn array(cells: impl Iterator<Item = Self>) -> ArrayRef {
        Arc::new(StringArray::from_iter(cells))
    }
}

pub struct Columns<'a, R> {
    rows: &'a [R],
    is_wanted: &'a dyn Fn(&str) -> bool,
    fields: Vec<Field>,
    arrays: Vec<ArrayRef>,
}

impl<'a, R> Columns<'a, R> {
    pub fn new(rows: &'a [R], is_wanted: &'a dyn Fn(&str) -> bool) -> Self {
        Self { rows, is_wanted, fields: Vec::new(), arrays: Vec::new() }
    }

    pub fn add<C: Cell>(&mut self, name: &str, cell: impl Fn(&R) -> C) {
        if (self.is_wanted)(name) {
            self.push(name, C::array(self.rows.iter().map(cell)), C::IS_NULLABLE);
        }
    }

    /// Text that few keys stand for. Each batch has a dictionary of just its own.
    pub fn coded<K: Copy + Eq + std::hash::Hash>(
        &mut self,
        name: &str,
        key: impl Fn(&R) -> K,
        text: impl Fn(K) -> Option<String>,
    ) {
        if !(self.is_wanted)(name) {
            return;
        }
        let (mut of_key, mut of_text) = (HashMap::default(), HashMap::default());
        let mut codes = Int32Builder::with_capacity(self.rows.len());
        let mut texts = StringBuilder::new();
        for key in self.rows.iter().map(key) {
            codes.append_option(*of_key.entry(key).or_insert_with(|| {
                let next = of_text.len() as i32;
                Some(*of_text.entry(text(key)?).or_insert_with_key(|text| {
                    texts.append_value(text);
                    next
                }))
            }));
        }
        let array = DictionaryArray::new(codes.finish(), Arc::new(texts.finish()));
        self.push(name, Arc::new(array), true);
    }

    pub fn finish(self) -> RecordBatch {
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows.len()));
        RecordBatch::try_new_with_options(Arc::new(Schema::new(self.fields)), self.arrays, &options)
            .expect("each column has a cell for each row")
    }

    fn push(&mut self, name: &str, array: ArrayRef, is_nullable: bool) {
        self.fields.push(Field::new(name, array.data_type().clone(), is_nullable));
        self.arrays.push(array);
    }
}
