"""The graph's names. All are relative, so a namespace can hold a whole rig."""

from fold_core.robot import CAMERAS

IMAGES = tuple(f"camera/{camera}/image_raw" for camera in CAMERAS)
CAMERA_INFOS = tuple(f"camera/{camera}/camera_info" for camera in CAMERAS)
JOINT_STATES = "joint_states"
JOINT_COMMANDS = "joint_commands"
CLOCK = "clock"
ROBOT_DESCRIPTION = "robot_description"
TF, TF_STATIC = "tf", "tf_static"

ROBOT = (*IMAGES, *CAMERA_INFOS, JOINT_STATES, JOINT_COMMANDS)
BRIDGED = "fold/external"  # where those are with robot:=external, which may use their names itself

BAGS_KEPT = "fold/bags_kept"
CHUNK = "fold/chunk"
COMMAND_STATUS = "fold/command_status"
DRIVER_STATE = "fold/driver_state"
DRIVING = "fold/driving"
EMULATOR_GOALS = "fold/emulator/goals"
EMULATOR_HANDS = "fold/emulator/hands"
EVENTS = "fold/events"
GARMENT_STATE = "fold/garment_state"
KEYS = "fold/keys"
LEADER_STATES = "fold/leader_states"
POLICY_INFO = "fold/policy_info"
PREDICTION = "fold/prediction"
PROPOSAL = "fold/proposal"
RECORDING = "fold/recording"
REPLAY_COMMANDS = "fold/replay_commands"

ARM = "fold/arm"
DISCARD = "fold/discard"
FOLDED = "fold/folded"
GO_TO_START = "fold/go_to_start"
HAND_BACK = "fold/hand_back"
INJECT_FAULT = "fold/emulator/inject_fault"
NOT_FOLDED = "fold/not_folded"
PARK = "fold/park"
RESET_GARMENT = "fold/reset_garment"
START = "fold/start"
STOP = "fold/stop"
TAKE_OVER = "fold/take_over"
UNDO_DISCARD = "fold/undo_discard"

# simulation_interfaces, under the names that Isaac Sim gives them.
GET_FEATURES = "get_simulator_features"
GET_STATE, SET_STATE = "get_simulation_state", "set_simulation_state"
RESET_SIMULATION, STEP_SIMULATION = "reset_simulation", "step_simulation"

FOLD_GARMENT = "fold/fold_garment"
PLAN_CHUNK = "fold/plan_chunk"
