name: club
start: 2011-03-01
end: 2011-03-03
