columns: {id: int, member: int}
kafka: {servers_env: KAFKA, topic: taps}
subjects: {member: member}
