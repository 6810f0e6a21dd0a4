// The entry point of every kernel. Workgroups are numbered through a grid of two dimensions.

// A zero that the compiler cannot prove to be the same in all threads. Without it, lavapipe takes exponential
// time to prove that about a long function of constants.
var<private> hidden_zero: u32;

fn opaque_zero() -> u32 { return hidden_zero; }

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    hidden_zero = thread & p.zero;
    let group = id.y * p.grid_columns + id.x;
    if group < p.groups {
        run(group, thread);
    }
}
