//! Copies, memsets and migrations, by direction.

use std::collections::BTreeMap;

use kernscope_format::{Nanos, Op, OpKind, Work};
use serde::Serialize;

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
