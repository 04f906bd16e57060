//! Tiles change edges of autograd's graph, which libtorch reads without a lock.

use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};

use tch::Tensor;
use tch_checkpoint::checkpoint;
use tch_checkpoint_bridge::{Edge, Rerun, Result, attach_rerun};

use crate::support::{alone, input};

/// A node that says when backward has reached it, and waits to be let through.
struct Barrier(Mutex<(Sender<()>, Receiver<()>)>);

impl Rerun for Barrier {
    fn backward(&self, gradients: &[Tensor]) -> Result<Vec<Tensor>> {
        let (arrived, leave) = &*self.0.lock().unwrap();
        arrived.send(()).unwrap();
        leave.recv().unwrap();
        Ok(vec![gradients[0].shallow_clone()])
    }

    fn release(&self) {}

    fn refusal(&self) -> Option<String> {
        None
    }
}

#[test]
fn no_edge_changes_while_another_threads_backward_can_reach_it() {
    let _alone = alone();
    checkpoint(|| ());
    let x = input();
    let (reached, apart) = (x.sin(), x.cos());
    let cut = |tensor: &Tensor| Edge::of(tensor).unwrap().unwrap().redirect(0, None);
    let ((arrive, arrived), (let_through, leave)) = (channel(), channel());
    let (total, loss) = (reached.sum(None), Tensor::from(0_f32));
    let barrier = Box::new(Barrier(Mutex::new((arrive, leave))));
    attach_rerun(barrier, &[total], &[loss.shallow_clone()]).unwrap();

    let backward = std::thread::spawn(move || loss.backward());
    arrived.recv().unwrap();
    let during = [cut(&reached).is_ok(), cut(&apart).is_ok()];
    let_through.send(()).unwrap();
    backward.join().unwrap();
    assert_eq!(during, [false, true]);
    assert!(x.grad().equal(&x.cos()));
    assert!(cut(&reached).is_ok());
}
