// The state that the stages share with each other and with the host.

struct Control {
    // Set by the stop test. From then on no stage changes anything.
    stopped: u32,
    iteration: u32,
    // Entries of the history written since the host last looked.
    recorded: u32,
    // J at the current parameters.
    value: f32,
    // The total weight of the rows in the last pass.
    weight: f32,
}
