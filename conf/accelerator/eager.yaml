# Op by op, in every framework that can.
name: eager
