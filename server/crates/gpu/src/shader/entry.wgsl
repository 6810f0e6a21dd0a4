// The entry point of every kernel. Workgroups are numbered through a grid of two dimensions.

fn opaque_zero() -> u32 { return p.zero; }

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = id.y * p.grid_columns + id.x;
    if group < p.groups {
        run(group, thread);
    }
}
