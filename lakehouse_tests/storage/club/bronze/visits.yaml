columns: {member: int, day: date, pence: int, note: {type: text, personal: true}}
subjects: {member: member}
