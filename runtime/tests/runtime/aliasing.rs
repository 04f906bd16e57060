//! Views, in-place writes and unusual tensors. Each must equal the plain run bit for bit.

use tch::{Device, Kind, Tensor};
use tch_checkpoint::checkpoint;

use crate::support::*;

/// Compares a region that is given a tensor with history, between two others.
#[track_caller]
fn assert_region_is_same(region: impl Fn(&mut Tensor) -> Tensor) {
    assert_same(|| {
        let x = input();
        let mut hidden = checkpoint(|| work(&x));
        let y = checkpoint(|| work(&region(&mut hidden)));
        let mut results = backward(&y, &[&x]);
        results.push(hidden.detach());
        results
    });
}

#[test]
fn a_region_changes_its_input() {
    assert_region_is_same(|x| x.relu_());
    assert_region_is_same(|x| {
        let before = work(x);
        *x *= 3.0;
        let between = work(x);
        x.narrow(0, 2, 3).copy_(&before.narrow(0, 9, 3));
        before + between + work(x)
    });
}

#[test]
fn a_region_returns_a_view_that_is_changed_in_place() {
    assert_same(|| {
        let x = input();
        let mut y = checkpoint(|| {
            let mut view = work(&x).narrow(1, 4, 8);
            view *= 2.0;
            view
        });
        y += 1.0;
        backward(&y.sin(), &[&x])
    });
}

#[test]
fn a_result_that_replay_reads_is_changed_after_the_region() {
    assert_same(|| {
        let (x, w) = (leaf(&[4, 16, WIDTH]), weight());
        let (mut early, late) = checkpoint(|| {
            let early = work(&x).matmul(&w);
            let late = work(&early);
            (early, late)
        });
        early += 5.0;
        backward(&(early + late), &[&x, &w])
    });
}

#[test]
fn overlapping_in_place_operands() {
    assert_region_is_same(|x| {
        let mut y = work(x);
        let before = work(&y);
        let (mut top, bottom) = (y.narrow(0, 0, 32), y.narrow(0, 32, 32));
        top += bottom;
        y += y.shallow_clone();
        y * before
    });
}

#[test]
fn an_out_argument_that_resizes() {
    assert_region_is_same(|x| {
        let (small, exact) = (Tensor::zeros([0], FLOAT), x.empty_like());
        let roomy = x.detach().copy();
        let before = work(&(&*x + &roomy));
        for out in [&small, &exact, &roomy.narrow(0, 0, 0)] {
            let _ = x.detach().cos_out(out);
        }
        before * work(&(&*x + small + exact + roomy))
    });
}

#[test]
fn changes_of_shape_and_storage() {
    assert_region_is_same(|x| {
        let before = work(x);
        before + work(&x.transpose_(0, 1)).tr()
    });
    assert_region_is_same(|x| {
        let mut moved = x.detach() * 2.0;
        let before = work(&(&*x + &moved));
        let _ = moved.set_source_tensor_(&(x.detach() * 3.0));
        moved += 1.0;
        let mut grown = x.detach().get(0) * 2.0;
        let after = work(&(&*x + &moved + &grown));
        let _ = grown.resize_([64, WIDTH]).narrow(0, 1, 63).fill_(0.5);
        before * after * work(&(&*x + grown))
    });
}

#[test]
fn views_as_another_type() {
    assert_region_is_same(|x| {
        let scale = x.detach() * 2.0;
        let _ = scale.view_dtype(Kind::Int).bitwise_and_(!0xff);
        work(&(&*x + scale))
    });
}

#[test]
fn complex_and_conjugated_tensors() {
    assert_region_is_same(|x| {
        let z = Tensor::complex(&work(x), x);
        let product = z.conj().tr().matmul(&z).sin();
        (z.matmul(&product.conj()) * z.conj()).conj().imag() * z.conj().imag()
    });
}

#[test]
fn sparse_tensors() {
    assert_region_is_same(|x| {
        let indices = Tensor::arange(64, (Kind::Int64, Device::Cpu)).repeat([2, 1]);
        let values = x.detach().select(1, 0) * 2.0;
        let mut sparse = crate::releases::sparse(&indices, &values, [64, 64]);
        let before = work(&(&*x + values.unsqueeze(1)));
        let _ = sparse.neg_();
        before * work(&(sparse.mm(&work(x)) + values.unsqueeze(1)))
    });
}

#[test]
fn quantized_and_mkldnn_tensors() {
    assert_region_is_same(|x| {
        let rounded = work(&x.detach())
            .quantize_per_tensor(0.01, 3, Kind::QUInt8)
            .dequantize();
        work(&(&*x + rounded + to_dense(&x.detach().to_mkldnn().relu())))
    });
}

#[test]
fn an_operator_that_fails_inside_a_region() {
    assert_region_is_same(|x| {
        let mut y = work(x);
        assert!(y.f_matmul(x).is_err() && y.f_add_(&Tensor::ones([5], FLOAT)).is_err());
        work(&y)
    });
}

#[test]
fn layers_write_their_rows_of_one_cache() {
    assert_same(|| {
        let (x, cache) = (input(), Tensor::zeros([3, 64, WIDTH], FLOAT));
        let y = (0..3).fold(x.shallow_clone(), |hidden, row| {
            checkpoint(|| {
                cache.get(row).copy_(&hidden.detach());
                work(&work(
                    &(&hidden + cache.sum_dim_intlist(0, false, Kind::Float)),
                ))
            })
        });
        let mut results = backward(&y, &[&x]);
        results.push(cache);
        results
    });
}

#[test]
fn writing_one_row_of_a_large_cache_holds_no_copy_of_it() {
    let row = || Tensor::ones([1, WIDTH], FLOAT);
    let index = || Tensor::from_slice(&[5_i64]);
    let writes: [&dyn Fn(&mut Tensor); 5] = [
        &|cache| cache.narrow(0, 5, 1).copy_(&row()),
        &|cache| drop(cache.select(1, 5).fill_(2.0)),
        &|cache| drop(cache.index_copy_(0, &index(), &row())),
        &|cache| drop(cache.index_put_(&[Some(index())], &row(), false)),
        &|cache| drop(cache.scatter_(0, &index().expand([1, WIDTH], false), &row())),
    ];
    const CACHE_BYTES: usize = 8192 * WIDTH as usize * 4;
    for write in writes {
        let run = assert_same(|| {
            let (x, mut cache) = (leaf(&[512, WIDTH]), Tensor::randn([8192, WIDTH], FLOAT));
            let y = checkpoint(|| {
                let before = work(&(&x + cache.mean_dim(0, false, Kind::Float)));
                write(&mut cache);
                work(&(before + cache.mean_dim(0, false, Kind::Float)))
            });
            backward(&y, &[&x])
        });
        assert!(run.held < CACHE_BYTES * 3 / 2, "held {} bytes", run.held);
    }
}

#[test]
fn a_write_from_another_thread_by_an_operator() {
    assert_region_is_same(|x| {
        let scale = x.detach() * 2.0;
        let before = work(&(&*x + &scale));
        let mut alias = scale.shallow_clone();
        std::thread::spawn(move || alias += 1.0).join().unwrap();
        before * work(&(&*x + scale))
    });
}

#[test]
fn a_write_through_data_inside_a_region() {
    assert_region_is_same(|x| {
        let before = work(x);
        let _ = x.data().g_mul_scalar_(2.0);
        before * work(x)
    });
}
