//! What each storage holds, for the length of one tiled call.

use std::collections::hash_map;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tch_checkpoint_bridge::{Dense, Layout, RawTensor, Storage, StorageId, Version, WeakStorage};

use super::content::Content;
use super::place::{List, Order, Owner, Place};
use super::refusal::{Cause, Reason};
use super::row_map::{Location, RowMap};
use super::shared::{Shared, hash};

/// A storage is read in chunks of this size, which stay in the first-level cache.
const CHUNK_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Storages {
    entries: FxHashMap<StorageId, Entry>,
    /// The tile's inputs. Each has a version counter of its own, which its views share. That tells it
    /// from the whole, which the closure may borrow too, and which is on the same storage.
    inputs: Vec<(Version, Option<RowMap>)>,
    /// How many rows the tile has.
    pub(super) rows: i64,
    /// How often Rust code has chosen each of them.
    visits: Vec<usize>,
}

#[derive(Clone)]
pub(super) struct Entry {
    /// It keeps the id from being reused.
    handle: WeakStorage,
    pub(super) content: Content,
    pub(super) has_positions: bool,
    /// The present tile has made it.
    pub(super) is_new: bool,
    pub(super) was_read: bool,
    /// The closure borrows it, and fills it anew before it reads it.
    pub(super) is_scratch: bool,
    /// It grows with the rows, and the tile's footprint has it.
    pub(super) is_counted: bool,
    /// Its size, if it is counted and autograd has not saved it yet.
    pub(super) unsaved_bytes: usize,
}

impl Storages {
    pub(super) fn begin_tile(&mut self, rows: i64) {
        self.rows = rows;
        self.visits = vec![0; rows as usize];
    }

    /// Adds an input, with its map if the rows are followed.
    pub(super) fn add_input(&mut self, input: Dense<'_>, map: Option<RowMap>) {
        self.inputs.push((input.version(), map));
    }

    pub(super) fn is_input(&self, tensor: Dense<'_>) -> bool {
        self.input_map(tensor).is_some()
    }

    fn input_map(&self, tensor: Dense<'_>) -> Option<Option<RowMap>> {
        let id = tensor.version().id();
        self.inputs
            .iter()
            .find(|(version, _)| version.id() == id)
            .map(|(_, map)| *map)
    }

    pub(super) fn end_tile(&mut self) {
        self.inputs.clear();
        self.entries
            .retain(|_, entry| entry.handle.upgrade().is_some());
        for entry in self.entries.values_mut() {
            entry.is_new = false;
            entry.is_counted = false;
            entry.was_read = false;
            entry.is_scratch = false;
            entry.unsaved_bytes = 0;
            match &mut entry.content {
                Content::Unread(shared) | Content::Whole(Place::Shared(shared)) => {
                    shared.outlive_tile()
                }
                Content::Unfilled => {}
                content => *content = Content::Whole(mixed("", Reason::EarlierTile)),
            }
        }
    }

    pub(super) fn visit(&mut self, owners: &[Owner]) {
        for row in owners.iter().flatten() {
            self.visits[*row as usize] += 1;
        }
    }

    pub(super) fn were_visited_equally(&self) -> bool {
        self.visits.windows(2).all(|pair| pair[0] == pair[1])
    }

    /// A storage that has not been seen is one that the closure borrows.
    pub(super) fn entry(&mut self, tensor: Dense<'_>) -> &mut Entry {
        self.entries.entry(tensor.storage_id()).or_insert_with(|| {
            let storage = tensor.storage();
            let mut shared = Shared::from_origin(hash(storage.id()));
            // libtorch wraps some numbers in a new tensor each time, with no operator.
            if storage.device().is_cpu() && storage.bytes() <= tensor.layout().item_size() {
                shared = Shared {
                    is_number: true,
                    ..Shared::from_origin(scan(&storage, storage.bytes()).hash)
                };
            }
            Entry::new(&storage, Content::Whole(Place::Shared(shared)), false)
        })
    }

    pub(super) fn known_entry(&mut self, tensor: &RawTensor) -> Option<&mut Entry> {
        self.entries.get_mut(&tensor.dense()?.storage_id())
    }

    /// Adds a storage that an operator has just made.
    pub(super) fn add(&mut self, tensor: Dense<'_>, content: Content) -> &mut Entry {
        let entry = Entry::new(&tensor.storage(), content, true);
        self.entries
            .entry(tensor.storage_id())
            .insert_entry(entry)
            .into_mut()
    }

    /// Replay has made the bytes of `original` again.
    pub(super) fn add_copy(&mut self, original: StorageId, copy: Dense<'_>) {
        if let Some(entry) = self.entries.get(&original).cloned()
            && let hash_map::Entry::Vacant(vacant) = self.entries.entry(copy.storage_id())
        {
            vacant.insert(Entry {
                handle: copy.storage().downgrade(),
                ..entry
            });
        }
    }

    /// How a view that `operator` reads depends on the rows.
    pub(super) fn place_of(&mut self, tensor: Dense<'_>, operator: &'static str) -> Place<Shared> {
        let layout = tensor.layout();
        let content = match self.input_map(tensor) {
            Some(Some(map)) => Content::Rows(map),
            Some(None) => return Place::Unfollowed,
            None => {
                let entry = self.entry(tensor);
                entry.look_at_bytes(tensor);
                entry.was_read = true;
                entry.content.clone()
            }
        };
        match content {
            Content::Unread(shared) | Content::Whole(Place::Shared(shared)) => {
                Place::Shared(shared)
            }
            Content::Unfilled if layout.bytes() == 0 => Place::Shared(Shared::default()),
            Content::Unfilled => mixed(operator, Reason::Unfilled),
            Content::Whole(Place::Mixed(Cause {
                reason: Reason::EarlierTile,
                ..
            })) => mixed(operator, Reason::EarlierTile),
            Content::Whole(place) => place,
            Content::Listed(..) if layout.bytes() == 0 => Place::OneRow(None),
            Content::Rows(map) => {
                in_all_rows(map, &layout).unwrap_or(mixed(operator, Reason::SomeRows))
            }
            Content::Listed(map, list) => self
                .in_list(map, &list, &layout)
                .unwrap_or_else(|reason| mixed(operator, reason)),
        }
    }

    fn in_list(
        &mut self,
        map: RowMap,
        list: &Arc<List>,
        layout: &Layout,
    ) -> Result<Place<Shared>, Reason> {
        let location = map.locate(layout);
        if let Some(location) = location {
            let (first, end) = (
                location.first as usize,
                (location.first + location.count) as usize,
            );
            if list.may_cut_at(first) && list.may_cut_at(end) {
                if list.group_starts.is_none() && location.count < map.count {
                    self.visit(&list.owners[first..end]);
                }
                return Ok(part_of_list(list, location, layout));
            }
        }
        // A list that is back in the rows' order may be viewed as `[rows, experts, width]`, say.
        let order = Order::Listed(list.clone());
        let mut maps = order
            .as_rows(map.count, self.rows)
            .filter_map(|inner| map.regrouped(inner, self.rows));
        let as_rows = maps.find_map(|map| in_all_rows(map, layout));
        as_rows.ok_or(if location.is_some() {
            Reason::Drops
        } else {
            Reason::SomeRows
        })
    }
}

fn mixed(operator: &'static str, reason: Reason) -> Place<Shared> {
    Place::Mixed(Cause { operator, reason })
}

fn in_all_rows(map: RowMap, layout: &Layout) -> Option<Place<Shared>> {
    let Location {
        dim, count, inner, ..
    } = map.locate(layout)?;
    (count == map.count).then_some(Place::Along(dim?, Order::Rows { inner, count }))
}

fn part_of_list(list: &Arc<List>, location: Location, layout: &Layout) -> Place<Shared> {
    let Location {
        dim,
        first,
        count,
        inner,
    } = location;
    let Some(dim) = dim else {
        return Place::OneRow(list.owners[first as usize]);
    };
    let size = layout.sizes()[dim];
    if size == count && count as usize == list.owners.len() {
        return Place::Along(dim, Order::Listed(list.clone()));
    }
    let owners = (0..size).map(|index| list.owners[(first + index / inner % count) as usize]);
    let mut part = List::undivided(owners.collect());
    if size == count {
        let range = first as usize..(first + count) as usize;
        part.group_starts = list
            .group_starts
            .as_ref()
            .map(|starts| starts[range].to_vec());
    }
    Place::Along(dim, Order::listed(part))
}

impl Entry {
    fn new(storage: &Storage, content: Content, is_new: bool) -> Self {
        Self {
            handle: storage.downgrade(),
            content,
            has_positions: false,
            is_new,
            was_read: false,
            is_scratch: false,
            is_counted: false,
            unsaved_bytes: 0,
        }
    }

    /// `Tensor::from_slice` is `zeros` and then a raw copy, so only the bytes say what a constant holds.
    fn look_at_bytes(&mut self, tensor: Dense<'_>) {
        let Content::Unread(made) = &self.content else {
            return;
        };
        let found = scan(&tensor.storage(), tensor.layout().item_size());
        let shared = Shared {
            is_number: found.is_uniform,
            is_zero: found.is_zero && made.is_uniform,
            is_uniform: found.is_uniform && made.is_uniform,
            is_from_rust: true,
            ..Shared::from_origin(found.hash)
        };
        self.content = Content::Whole(Place::Shared(shared));
    }
}

struct Scan {
    /// Of one element if all are the same, and else of all.
    hash: u64,
    is_uniform: bool,
    is_zero: bool,
}

/// Looks at the bytes of a storage on the CPU.
fn scan(storage: &Storage, item_size: usize) -> Scan {
    let mut element = vec![0; item_size.min(storage.bytes())];
    let mut is_uniform = storage.read(0, &mut element).is_ok();
    let expected = element.repeat(CHUNK_BYTES.min(storage.bytes()) / item_size.max(1));
    let (mut chunk, mut hash_of_all) = (Vec::new(), 0);
    for offset in (0..storage.bytes()).step_by(CHUNK_BYTES) {
        chunk.resize(CHUNK_BYTES.min(storage.bytes() - offset), 0);
        is_uniform &= storage.read(offset, &mut chunk).is_ok() && expected.starts_with(&chunk);
        if !is_uniform {
            hash_of_all = hash((hash_of_all, offset, &chunk));
        }
    }
    Scan {
        hash: hash((hash_of_all, &element)),
        is_uniform,
        is_zero: is_uniform && element.iter().all(|byte| *byte == 0),
    }
}
