//! Copies, memsets and migrations, by direction.

use std::collections::BTreeMap;

use kernscope_format::{Nanos, Op, OpKind, Total, Work};
use serde::Serialize;

use crate::windows::Scaled;

#[derive(Debug, Default, Serialize)]
pub struct TransferRow {
    pub kind: OpKind,
    pub pageable: bool,
    pub calls: u64,
    pub untimed: u64,
    pub bytes: u64,
    pub total_ns: Nanos,
    /// Absent for maps and for transfers that took no time, which need not have moved anything.
    pub bytes_per_second: Option<f64>,
}

pub fn transfer_label(kind: OpKind, pageable: bool) -> String {
    let direction = match kind {
        OpKind::HostToDevice => "host to device",
        OpKind::DeviceToHost => "device to host",
        OpKind::DeviceToDevice => "device to device",
        OpKind::PeerToPeer => "peer to peer",
        OpKind::HostToHost => "host to host",
        OpKind::Memset => "memset",
        OpKind::MigrationToDevice => "migration to device",
        OpKind::MigrationToHost => "migration to host",
        OpKind::MigrationToPeer => "migration to peer",
        OpKind::Map => "map",
        OpKind::Unmap => "unmap",
        OpKind::OtherCopy | OpKind::Kernel => "copy",
    };
    format!("{direction}{}", if pageable { " (pageable)" } else { "" })
}

#[derive(Default)]
pub struct Transfers(BTreeMap<(OpKind, bool), TransferRow>);

impl Transfers {
    #[inline]
    fn row(&mut self, op: &Op) -> &mut TransferRow {
        let &Op { kind, pageable, .. } = op;
        self.0.entry((kind, pageable)).or_insert_with(|| TransferRow {
            kind,
            pageable,
            ..TransferRow::default()
        })
    }

    #[inline]
    pub fn add(&mut self, op: &Op, work: &Work) {
        let row = self.row(op);
        row.calls += 1;
        row.bytes = row.bytes.saturating_add(work.bytes);
        row.total_ns += work.duration;
    }

    pub fn add_total(&mut self, op: &Op, total: &Total) {
        let row = self.row(op);
        row.calls = row.calls.saturating_add(total.calls);
        row.untimed = row.untimed.saturating_add(total.untimed).saturating_add(total.unfinished);
        row.bytes = row.bytes.saturating_add(total.bytes);
        row.total_ns += total.time;
    }

    /// Before any totals are added.
    pub fn scale(&mut self, kind: OpKind, pageable: bool, scaled: Scaled) {
        let row = self.row(&Op { kind, pageable, ..Op::default() });
        (row.calls, row.bytes, row.total_ns) =
            (scaled.calls.round() as u64, scaled.bytes as u64, Nanos(scaled.time as u64));
    }

    pub fn add_untimed(&mut self, op: &Op) {
        self.row(op).untimed += 1;
    }

    pub fn rows(self) -> Vec<TransferRow> {
        let mut rows: Vec<_> = self.0.into_values().collect();
        for row in &mut rows {
            let moves = !matches!(row.kind, OpKind::Map | OpKind::Unmap) && row.total_ns > Nanos(0);
            row.bytes_per_second = moves.then(|| row.bytes as f64 * 1e9 / row.total_ns.0 as f64);
        }
        rows.sort_by_key(|row| std::cmp::Reverse(row.total_ns));
        rows
    }
}
