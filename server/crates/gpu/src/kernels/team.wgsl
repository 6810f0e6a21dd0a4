// The running totals of one value from each thread of a team, in a logarithmic number of steps.

// After `scan_team`, each thread's total with those before it.
var<workgroup> running: array<Value, THREADS>;

fn scan_team(thread: u32, team: u32, own: Value) {
    var total = own;
    workgroupBarrier();
    running[thread] = total;
    for (var apart = 1u; apart < team; apart *= 2u) {
        workgroupBarrier();
        if (thread & (team - 1u)) >= apart {
            total = combine(running[thread - apart], total);
        }
        workgroupBarrier();
        running[thread] = total;
    }
    workgroupBarrier();
}
