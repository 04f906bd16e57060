use tch_checkpoint_macros::checkpoint;

#[checkpoint]
fn forward(mut total: usize) -> usize {
    #[checkpoint]
    let depth = 12;
    #[checkpoint]
    for index in 0..depth {
        total += index;
    }
    #[checkpoint(whole)]
    total.pow(2)
}

fn main() {}
