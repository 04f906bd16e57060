//! The most that a program's regions may hold by default, worked out from its text alone.

use super::machine::place;
use super::operators::{BYTES, Factory, Operator, Write};
use super::syntax::Statement;

/// The regions' inputs, their dropout bits, and what cannot be replayed.
pub(super) fn allowance(program: &[Statement]) -> usize {
    let mut model = Model::default();
    model.push_new(OUTSIDE);
    model.push_new(OUTSIDE);
    model.follow(program, OUTSIDE);
    model.bytes
}

/// The number that stands for no region.
const OUTSIDE: usize = 0;

#[derive(Default)]
struct Model {
    /// The index of each register's storage.
    registers: Vec<usize>,
    storages: Vec<Storage>,
    regions: usize,
    bytes: usize,
}

struct Storage {
    /// The region that can make its present value again.
    maker: usize,
    is_held: bool,
    was_ever_held: bool,
}

impl Model {
    fn follow(&mut self, program: &[Statement], region: usize) {
        for statement in program {
            match *statement {
                Statement::Make(Factory::FromSlice, _) => self.push_new(OUTSIDE),
                Statement::Make(kind, like) => {
                    if kind.has_operand() {
                        self.read(like, region);
                    }
                    self.push_new(region);
                }
                Statement::Compute(kind, one, other) => {
                    self.read(one, region);
                    match kind {
                        Operator::Product | Operator::Matmul | Operator::Sum => {
                            self.read(other, region)
                        }
                        Operator::Dropout => self.bytes += BYTES / 32,
                        _ => {}
                    }
                    self.push_new(region);
                }
                Statement::View(_, one) => self.registers.push(self.storage(one)),
                Statement::Write(kind, one, other) => self.write(kind, one, other, region),
                Statement::Forget(register) if self.registers.len() > 2 => {
                    self.registers.remove(place(register, self.registers.len()));
                }
                Statement::Forget(_) => {}
                Statement::Habit(..) => unreachable!("`programs` generates no habits"),
                Statement::Region(_, ref body) => {
                    self.regions += 1;
                    self.follow(body, self.regions);
                }
            }
        }
    }

    fn storage(&self, register: usize) -> usize {
        self.registers[place(register, self.registers.len())]
    }

    fn push_new(&mut self, maker: usize) {
        self.registers.push(self.storages.len());
        self.storages.push(Storage {
            maker,
            is_held: false,
            was_ever_held: false,
        });
    }

    fn read(&mut self, register: usize, region: usize) {
        let index = self.storage(register);
        let storage = &mut self.storages[index];
        if storage.maker != region && !storage.is_held {
            (storage.is_held, storage.was_ever_held) = (true, true);
            self.bytes += BYTES;
        }
    }

    fn write(&mut self, kind: Write, one: usize, other: usize, region: usize) {
        self.read(one, region);
        if matches!(
            kind,
            Write::Add | Write::CopyRow | Write::Copy | Write::IndexAdd
        ) {
            self.read(other, region);
        }
        if kind == Write::IndexAdd {
            // Its index comes from a slice.
            self.bytes += 8;
        }
        let index = self.storage(one);
        let storage = &mut self.storages[index];
        // An input's old bytes are then a copy, or patches that rest on the written storage.
        if storage.was_ever_held {
            self.bytes += BYTES;
        }
        (storage.maker, storage.is_held) = (region, false);
    }
}
