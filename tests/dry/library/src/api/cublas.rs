//! cuBLAS's matrix products.

use super::stream::StreamHandle;
use super::{Address, Out, SUCCESS, Status, give};
use crate::machine::{Launch, Work};

/// A handle of cuBLAS or cuDNN, which one thread uses at a time.
#[derive(Default)]
pub(super) struct Handle {
    pub(super) stream: StreamHandle,
}

object!(Handle: cublasCreate_v2, cublasDestroy_v2);
succeed!(
    cublasSetWorkspace_v2,
    cublasSetMathMode,
    cublasSetPointerMode_v2,
    cublasSetSmCountTarget,
    cublasLtMatmulDescSetAttribute,
    cublasLtMatmulDescDestroy,
    cublasLtMatmulPreferenceSetAttribute,
    cublasLtMatmulPreferenceDestroy,
);
answer! {
    cublasGetMathMode[Address]: i32 = 0;
    cublasGetPointerMode_v2[Address]: i32 = 0;
    cublasLtMatmulDescCreate[]: Address = 1;
    cublasLtMatmulPreferenceCreate[]: Address = 1;
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetStream_v2(handle: &mut Handle, stream: StreamHandle) -> Status {
    handle.stream = stream;
    SUCCESS
}

fn product(stream: StreamHandle, sides: &[u64]) -> Status {
    let work = Work::Product(2 * sides.iter().product::<u64>());
    stream.launch(&Launch::of_library("cuBLAS product", work))
}

/// Exports products whose sizes are the named arguments.
macro_rules! products {
    ($($($name:ident),+: $arguments:tt => $sides:tt;)*) => {
        $($(products!($name $arguments $sides);)+)*
    };
    ($name:ident ($($argument:tt: $kind:ty),*) [$($side:ident),*]) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(handle: &Handle, $($argument: $kind),*) -> Status {
            product(handle.stream, &[$($side.into()),*])
        }
    };
}

products! {
    cublasSdot_v2, cublasDdot_v2, cublasDotEx: (n: u32) => [n];
    cublasSgemv_v2, cublasDgemv_v2: (_: i32, m: u32, n: u32) => [m, n];
    cublasSgemm_v2, cublasDgemm_v2, cublasSgemmEx, cublasGemmEx:
        (_: i32, _: i32, m: u32, n: u32, k: u32) => [m, n, k];
    cublasSgemmStridedBatched, cublasDgemmStridedBatched: (
        _: i32, _: i32, m: u32, n: u32, k: u32,
        _alpha: Address, _a: Address, _: i32, _: i64, _b: Address, _: i32, _: i64,
        _beta: Address, _c: Address, _: i32, _: i64, batch: u32
    ) => [m, n, k, batch];
    cublasGemmStridedBatchedEx: (
        _: i32, _: i32, m: u32, n: u32, k: u32,
        _alpha: Address, _a: Address, _: i32, _: i32, _: i64, _b: Address, _: i32, _: i32, _: i64,
        _beta: Address, _c: Address, _: i32, _: i32, _: i64, batch: u32
    ) => [m, n, k, batch];
}

struct Matrix {
    rows: u64,
    columns: u64,
    batch: u64,
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatrixLayoutCreate(
    matrix: Out<'_, Box<Matrix>>,
    _type: i32,
    rows: u64,
    columns: u64,
) -> Status {
    give(
        matrix,
        Box::new(Matrix {
            rows,
            columns,
            batch: 1,
        }),
    )
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatrixLayoutDestroy(_: Option<Box<Matrix>>) -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatrixLayoutSetAttribute(
    matrix: &mut Matrix,
    attribute: i32,
    value: &u32,
) -> Status {
    const BATCH_COUNT: i32 = 5;
    if attribute == BATCH_COUNT {
        matrix.batch = (*value).into();
    }
    SUCCESS
}

/// There is one algorithm, and it needs no workspace.
#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulAlgoGetHeuristic(
    _handle: Address,
    _description: Address,
    _a: Address,
    _b: Address,
    _c: Address,
    _d: Address,
    _preference: Address,
    _wanted: i32,
    algorithm: Out<'_, [u8; 96]>,
    count: Out<'_, i32>,
) -> Status {
    give(algorithm, [0; 96]);
    give(count, 1)
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmul(
    _handle: Address,
    _description: Address,
    _alpha: Address,
    _a: Address,
    a: &Matrix,
    _b: Address,
    _b_layout: Address,
    _beta: Address,
    _c: Address,
    _c_layout: Address,
    _d: Address,
    d: &Matrix,
    _algorithm: Address,
    _workspace: Address,
    _workspace_bytes: usize,
    stream: StreamHandle,
) -> Status {
    // Whether or not `a` is transposed, its elements times the result's columns are the products.
    product(stream, &[a.rows, a.columns, d.columns, d.batch])
}
